import itertools
import random
from contextlib import closing

import pytest

from tests.unit.compute_agent.node import ComputeNode, brief, command, raising

BUILD = command("build")


def test_a_guest_lives_and_dies(node):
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
        assert brief(node.send(command(operation, generation))) == [
            ("a", generation, "done", power)
        ]
        assert node.hypervisor.guests().get("a") == power


def test_a_duplicate_is_answered_from_the_record_also_after_a_restart(node):
    node.hypervisor.fail_builds(1)
    first = node.send(BUILD)
    assert brief(first) == [("a", 1, "failed", None)]
    assert node.send(BUILD) == first
    assert node.boot().send(BUILD) == first
    assert node.hypervisor.guests() == {}


def test_a_duplicate_of_a_command_in_hand_is_dropped(node):
    node.runner.stalled = {"spawn"}
    node.send(BUILD, BUILD)
    node.send(BUILD)
    node.runner.stalled = set()
    assert len(node.wait(0)) == 1


def test_a_build_that_comes_after_its_destroy_starts_nothing(node):
    assert brief(node.send(command("destroy", 2))) == [("a", 2, "done", None)]
    assert node.send(BUILD) == node.boot().send(BUILD) == []
    assert node.hypervisor.guests() == {}


def test_only_the_newest_queued_command_runs(node):
    node.runner.stalled = {"spawn"}
    node.send(BUILD)
    assert node.send(command("stop", 2), command("destroy", 4), command("start", 3)) == []
    node.runner.stalled = set()
    assert brief(node.wait(0)) == [("a", 1, "done", "running"), ("a", 4, "done", None)]


def test_builds_are_limited_and_a_destroy_passes_one_that_waits_for_a_slot(node):
    node.runner.stalled = {"spawn"}
    for server_id in "abcd":
        node.send(command("build", 1, server_id))
    assert node.runner.pending() == ["spawn"] * 2
    assert brief(node.send(command("destroy", 2, "c"))) == [("c", 2, "done", None)]
    node.runner.stalled = set()
    node.wait(0)
    assert set(node.hypervisor.guests()) == set("abd")
    node.runner.stalled = {"spawn"}
    node.send(*(command("build", 1, server_id) for server_id in "efg"))
    assert node.runner.pending() == ["spawn"] * 2


def half_spawn(node):
    def spawn(server_id, *_):
        node.hypervisor.plant(server_id)
        raise OSError("/var/lib/\udcff on host-1 is full")

    node.driver.spawn = spawn


def test_a_failed_spawn_cleans_up_and_tells_the_owner_no_secret(node):
    half_spawn(node)
    [result] = node.send(BUILD)
    assert (result.status, result.power, node.hypervisor.guests()) == ("failed", None, {})
    assert result.message == "The hypervisor could not build the server's guest."
    assert "/var/lib" in result.detail


def test_a_failed_spawn_leaves_a_guest_that_was_there_before(node):
    node.hypervisor.plant("a")
    node.hypervisor.fail_builds()
    assert brief(node.send(BUILD)) == [("a", 1, "failed", "running")]


def test_a_guest_that_cannot_be_removed_is_never_said_to_be_gone(node):
    half_spawn(node)
    node.driver.destroy = raising(OSError("busy"))
    assert brief(node.send(BUILD)) == [("a", 1, "failed", "running")]
    assert brief(node.send(command("destroy", 2))) == [("a", 2, "failed", "running")]
    del node.driver.destroy
    assert brief(node.send(command("destroy", 2))) == [("a", 2, "failed", "running")]
    assert brief(node.send(command("destroy", 3))) == [("a", 3, "done", None)]


@pytest.mark.parametrize("part", ["driver.guest", "driver.destroy", "journal.put"])
def test_no_result_is_sent_that_is_not_known_and_durable(node, part):
    owner, method = part.split(".")
    setattr(getattr(node, owner), method, raising(OSError("broken")))
    assert node.send(command("destroy", 2)) == []
    delattr(getattr(node, owner), method)
    assert brief(node.send(command("destroy", 2))) == [("a", 2, "done", None)]


def test_commands_that_make_no_sense(node):
    assert brief(node.send(command("start", 2))) == [("a", 2, "failed", None)]
    assert brief(node.send(command("build", 3, guest=None))) == [("a", 3, "failed", None)]
    assert node.send(command("destroy", 4, host="another")) == []
    assert node.send(command("destroy", 4, "../journal")) == []
    assert (node.folder / "journal").exists()


def test_with_the_journal_lost_the_guest_fences_older_commands(node):
    node.send(BUILD)
    node.send(command("stop", 3))
    assert node.boot(lose_journal=True).send(BUILD) == node.send(command("destroy", 2)) == []
    assert node.hypervisor.guests() == {"a": "off"}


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
        with closing(ComputeNode(tmp_path / str(steps)).boot()) as node:
            if operation != "build":
                node.send(BUILD)
            crashed = node.runner
            node.agent.perform(order)
            cut_short = all(crashed.step() for _ in range(steps))
            assert brief(node.boot().send(order)) == [("a", 2, "done", power)]
            assert node.hypervisor.guests() == ({"a": power} if power else {})
            assert not effect or (crashed.done + node.runner.done).count(effect) == 1
        if not cut_short:
            break
    assert steps > 5


@pytest.mark.parametrize("seed", range(30))
def test_a_destroy_is_final_in_any_order_of_messages_steps_and_crashes(tmp_path, seed):
    chance = random.Random(seed)
    life = [("build", 1), ("stop", 2), ("destroy", 3)]
    orders = [command(*step, name, in_hard_group=name < "c") for step in life for name in "abcd"]
    with closing(ComputeNode(tmp_path, seed).boot()) as node:
        for order in chance.choices(orders, weights=[6] * 4 + [2] * 4 + [1] * 4, k=60):
            node.agent.perform(order)
            for _ in range(chance.randrange(8)):
                node.runner.step()
                gone = {each.server_id for each in node.conductor.results if each.generation == 3}
                assert not gone & set(node.hypervisor.guests())
            if chance.random() < 0.05:
                node.boot()
        node.send(*orders)
        assert node.hypervisor.guests() == {}
        answers = set(node.conductor.results)
        assert len(answers) == len({(each.server_id, each.generation) for each in answers})
