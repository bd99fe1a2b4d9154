import itertools
import random
from contextlib import closing

import pytest

from tests.unit.compute_agent.rig import Rig, brief, command, raising

BUILD = command("build")


def test_a_guest_lives_and_dies(rig):
    life = [
        ("build", "running"),
        ("stop", "off"),
        ("start", "running"),
        ("reboot", "running"),
        ("stop", "off"),
        ("hard-reboot", "running"),
        ("destroy", None),
    ]
    for generation, (operation, power) in enumerate(life, start=1):
        assert brief(rig.send(command(operation, generation))) == [("a", generation, "done", power)]
        assert rig.hypervisor.guests().get("a") == power


def test_a_duplicate_is_answered_from_the_record_also_after_a_restart(rig):
    rig.hypervisor.fail_builds(1)
    first = rig.send(BUILD)
    assert brief(first) == [("a", 1, "failed", None)]
    assert rig.send(BUILD) == first
    assert rig.boot().send(BUILD) == first
    assert rig.hypervisor.guests() == {}


def test_a_duplicate_of_a_command_in_hand_is_dropped(rig):
    rig.runner.stalled = {"spawn"}
    rig.send(BUILD, BUILD)
    rig.send(BUILD)
    rig.runner.stalled = set()
    assert len(rig.wait(0)) == 1


def test_a_build_that_comes_after_its_destroy_starts_nothing(rig):
    assert brief(rig.send(command("destroy", 2))) == [("a", 2, "done", None)]
    assert rig.send(BUILD) == rig.boot().send(BUILD) == []
    assert rig.hypervisor.guests() == {}


def test_only_the_newest_queued_command_runs(rig):
    rig.runner.stalled = {"spawn"}
    rig.send(BUILD)
    assert rig.send(command("stop", 2), command("destroy", 4), command("start", 3)) == []
    rig.runner.stalled = set()
    assert brief(rig.wait(0)) == [("a", 1, "done", "running"), ("a", 4, "done", None)]


def test_builds_are_limited_and_a_destroy_passes_one_that_waits_for_a_slot(rig):
    rig.runner.stalled = {"spawn"}
    for server_id in "abcd":
        rig.send(command("build", 1, server_id))
    assert rig.runner.pending() == ["spawn"] * 2
    assert brief(rig.send(command("destroy", 2, "c"))) == [("c", 2, "done", None)]
    rig.runner.stalled = set()
    rig.wait(0)
    assert set(rig.hypervisor.guests()) == set("abd")
    rig.runner.stalled = {"spawn"}
    rig.send(*(command("build", 1, server_id) for server_id in "efg"))
    assert rig.runner.pending() == ["spawn"] * 2


def half_spawn(rig):
    def spawn(server_id, *_):
        rig.hypervisor.plant(server_id)
        raise OSError("/var/lib/\udcff on host-1 is full")

    rig.driver.spawn = spawn


def test_a_failed_spawn_cleans_up_and_tells_the_owner_no_secret(rig):
    half_spawn(rig)
    [outcome] = rig.send(BUILD)
    assert (outcome.status, outcome.power, rig.hypervisor.guests()) == ("failed", None, {})
    assert outcome.message == "The hypervisor could not build the server's guest."
    assert "/var/lib" in outcome.detail


def test_a_failed_spawn_leaves_a_guest_that_was_there_before(rig):
    rig.hypervisor.plant("a")
    rig.hypervisor.fail_builds()
    assert brief(rig.send(BUILD)) == [("a", 1, "failed", "running")]


def test_a_guest_that_cannot_be_removed_is_never_said_to_be_gone(rig):
    half_spawn(rig)
    rig.driver.destroy = raising(OSError("busy"))
    assert brief(rig.send(BUILD)) == [("a", 1, "failed", "running")]
    assert brief(rig.send(command("destroy", 2))) == [("a", 2, "failed", "running")]
    del rig.driver.destroy
    assert brief(rig.send(command("destroy", 2))) == [("a", 2, "failed", "running")]
    assert brief(rig.send(command("destroy", 3))) == [("a", 3, "done", None)]


@pytest.mark.parametrize("part", ["driver.guest", "driver.destroy", "journal.put"])
def test_no_outcome_is_sent_that_is_not_known_and_durable(rig, part):
    owner, method = part.split(".")
    setattr(getattr(rig, owner), method, raising(OSError("broken")))
    assert rig.send(command("destroy", 2)) == []
    delattr(getattr(rig, owner), method)
    assert brief(rig.send(command("destroy", 2))) == [("a", 2, "done", None)]


def test_commands_that_make_no_sense(rig):
    assert brief(rig.send(command("start", 2))) == [("a", 2, "failed", None)]
    assert brief(rig.send(command("build", 3, guest=None))) == [("a", 3, "failed", None)]
    assert rig.send(command("destroy", 4, host="another")) == []
    assert rig.send(command("destroy", 4, "../journal")) == []
    assert (rig.folder / "journal").exists()


def test_with_the_journal_lost_the_guest_fences_older_commands(rig):
    rig.send(BUILD)
    rig.send(command("stop", 3))
    assert rig.boot(lose_journal=True).send(BUILD) == rig.send(command("destroy", 2)) == []
    assert rig.hypervisor.guests() == {"a": "off"}


@pytest.mark.parametrize(
    ("operation", "effect", "power"),
    [
        ("build", "spawn", "running"),
        ("stop", "stop", "off"),
        ("reboot", "reboot", "running"),
        ("destroy", None, None),
    ],
)
def test_a_command_finishes_after_a_crash_at_any_step(tmp_path, operation, effect, power):
    order = command(operation, 2, in_hard_group=True)
    for steps in itertools.count():
        with closing(Rig(tmp_path / str(steps)).boot()) as rig:
            if operation != "build":
                rig.send(BUILD)
            crashed = rig.runner
            rig.agent.perform(order)
            cut_short = all(crashed.step() for _ in range(steps))
            assert brief(rig.boot().send(order)) == [("a", 2, "done", power)]
            assert rig.hypervisor.guests() == ({"a": power} if power else {})
            assert not effect or (crashed.done + rig.runner.done).count(effect) == 1
        if not cut_short:
            break
    assert steps > 5


@pytest.mark.parametrize("seed", range(30))
def test_a_destroy_is_final_in_any_order_of_messages_steps_and_crashes(tmp_path, seed):
    chance = random.Random(seed)
    life = [("build", 1), ("stop", 2), ("destroy", 3)]
    orders = [command(*step, name, in_hard_group=name < "c") for step in life for name in "abcd"]
    with closing(Rig(tmp_path, seed).boot()) as rig:
        for order in chance.choices(orders, weights=[6] * 4 + [2] * 4 + [1] * 4, k=60):
            rig.agent.perform(order)
            for _ in range(chance.randrange(8)):
                rig.runner.step()
                gone = {each.server_id for each in rig.conductor.outcomes if each.generation == 3}
                assert not gone & set(rig.hypervisor.guests())
            if chance.random() < 0.05:
                rig.boot()
        rig.send(*orders)
        assert rig.hypervisor.guests() == {}
        answers = set(rig.conductor.outcomes)
        assert len(answers) == len({(each.server_id, each.generation) for each in answers})
