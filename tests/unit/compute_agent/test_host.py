import pytest

from hostler.model.errors import Conflict
from hostler.model.guests import HeartbeatReply, PowerReport, RegistrationReply, ResyncReport
from tests.unit.compute_agent.rig import HOST, INTERVAL, brief, command, raising


def test_no_command_runs_before_a_heartbeat_and_a_registration(rig, caplog):
    assert rig.conductor.calls == ["heartbeat", "register"]
    rig.conductor.silent = {"heartbeat", "register"}
    assert rig.boot().send(command("build"), command("destroy", 1, "b")) == rig.wait(30) == []
    assert rig.conductor.calls.count("register") == 1
    assert len(caplog.records) == 1
    rig.conductor.silent = {"register"}
    assert rig.wait(30) == []
    rig.conductor.silent = set()
    assert len(rig.wait(1)) == 2


def test_a_registration_lists_every_guest(rig):
    rig.send(command("build", 3))
    rig.hypervisor.plant("stray")
    rig.hypervisor.set_power("a", "off")
    rig.boot().wait(3 * INTERVAL)
    guests = rig.conductor.registrations[-1].guests
    assert set(guests) == {PowerReport("a", "off", 3), PowerReport("stray", "running", 0)}
    assert rig.conductor.sightings == []


def test_the_welcome_is_carried_out_before_any_build(rig):
    rig.send(command("build", 1, "old"))
    rig.conductor.welcome = RegistrationReply((command("destroy", 2, "old"),))
    rig.conductor.silent = {"register"}
    rig.boot().send(command("build"))
    rig.conductor.silent, rig.runner.stalled = set(), {"destroy"}
    assert rig.wait(5) == []
    rig.runner.stalled = set()
    assert brief(rig.wait(0)) == [("old", 2, "done", None), ("a", 1, "done", "running")]


def test_void_commands_are_dropped_whether_they_come_before_the_welcome_or_after(rig):
    rig.send(*(command("build", 1, name) for name in "abcd"))
    rig.hypervisor.reboot()
    rig.conductor.welcome = RegistrationReply(void=dict.fromkeys("abcd", 2))
    rig.conductor.silent = {"register"}
    rig.boot().send(command("start", 2, "a"))
    rig.conductor.silent = set()
    assert rig.wait(5) == rig.send(command("hard-reboot", 2, "b")) == []

    rig.send(command("start", 3, "c"), command("discard", 2, "d"))
    assert rig.hypervisor.guests() == {"a": "off", "b": "off", "c": "running"}


@pytest.mark.parametrize("absence", ["cut off", "frozen"])
@pytest.mark.parametrize(
    "pulse",
    [HeartbeatReply(register_again=True), HeartbeatReply(forced_down=(HOST,))],
    ids=["given up", "not yet"],
)
def test_an_agent_that_lived_through_its_absence_obeys_no_void_command(rig, absence, pulse):
    rig.send(command("build"))
    rig.send(command("stop", 2))
    if absence == "cut off":
        rig.conductor.silent = {"heartbeat"}
    else:
        rig.runner.stalled = {"heartbeat"}
    rig.wait(5 * INTERVAL)
    rig.conductor.welcome = RegistrationReply(void={"a": 3})
    assert rig.send(command("start", 3)) == []

    rig.conductor.silent = rig.runner.stalled = set()
    if absence == "frozen":
        assert rig.wait(0) == []  # this answer is from before it froze
    rig.conductor.pulse = pulse
    assert rig.wait(2 * INTERVAL) == []
    assert (rig.hypervisor.guests(), len(rig.conductor.registrations)) == ({"a": "off"}, 2)


def test_out_of_touch_only_removals_run_and_the_rest_follow_the_next_heartbeat(rig):
    rig.conductor.silent = {"heartbeat"}
    rig.wait(2 * INTERVAL)
    assert len(rig.send(command("build"))) == 1
    rig.wait(2 * INTERVAL)
    passed = rig.send(command("build", 1, "b"), command("destroy", 2))
    assert brief(passed) == [("a", 2, "done", None)]
    rig.conductor.silent = set()
    assert brief(rig.wait(1)) == [("b", 1, "done", "running")]
    rig.conductor.pulse = HeartbeatReply(forced_down=(HOST,))
    rig.wait(2 * INTERVAL)
    assert len(rig.conductor.registrations) == 1


def test_registering_again_waits_for_a_running_build_but_destroys_go_on(rig):
    rig.runner.stalled = {"spawn"}
    rig.send(command("build"))
    rig.conductor.pulse = HeartbeatReply(register_again=True)
    rig.wait(INTERVAL)
    assert len(rig.conductor.registrations) == 1
    passed = rig.send(command("build", 1, "b"), command("destroy", 1, "c"))
    assert brief(passed) == [("c", 1, "done", None)]
    rig.runner.stalled = set()
    assert len(rig.wait(0)) == 2
    assert rig.conductor.registrations[1].guests == (PowerReport("a", "running", 1),)


def test_changes_behind_the_agents_back_are_each_reported_once(rig):
    rig.send(*(command("build", 1, name) for name in "abc"))
    rig.hypervisor.remove("a")
    rig.hypervisor.set_power("b", "crashed")
    rig.hypervisor.plant("d")
    rig.wait(3 * INTERVAL)
    assert sorted(rig.conductor.sightings, key=lambda each: each.server_id) == [
        PowerReport("a", None, 1),
        PowerReport("b", "crashed", 1),
        PowerReport("d", "running", 0),
    ]
    assert set(rig.hypervisor.guests()) == set("bcd")


def test_guests_that_the_ledger_has_wrong_are_reported_again(rig):
    rig.send(command("build"))
    rig.conductor.differing = {"host-1": ["a", "ghost"]}
    rig.wait(12 * INTERVAL)
    assert rig.conductor.tallies == [ResyncReport("host-1", {"a": "running"})] * 2
    assert sorted(rig.conductor.sightings, key=lambda each: each.server_id) == [
        PowerReport("a", "running", 1),
        PowerReport("ghost", None, 0),
    ]


def test_an_unacknowledged_sighting_is_put_right_even_if_the_guest_changes_back(rig):
    rig.send(command("build"))
    rig.hypervisor.set_power("a", "off")
    rig.conductor.silent = {"report_power"}
    rig.wait(2 * INTERVAL)
    rig.hypervisor.set_power("a", "running")
    rig.conductor.silent = set()
    rig.wait(3 * INTERVAL)
    assert [each.power for each in rig.conductor.sightings] == ["off", "off", "running"]


def test_a_refused_sighting_is_reported_again(rig):
    rig.send(command("build"))
    rig.hypervisor.set_power("a", "off")
    rig.conductor.report_power = raising(Conflict("still due"))
    rig.wait(2 * INTERVAL)
    del rig.conductor.report_power
    rig.wait(3 * INTERVAL)
    assert rig.conductor.sightings == [PowerReport("a", "off", 1)]


def test_a_repeated_outcome_that_is_no_longer_true_is_followed_by_a_sighting(rig):
    rig.send(command("build"))
    rig.hypervisor.remove("a")
    rig.wait(INTERVAL)
    assert brief(rig.send(command("build"))) == [("a", 1, "done", "running")]
    rig.wait(INTERVAL)
    assert rig.conductor.sightings == [PowerReport("a", None, 1)] * 2


def test_the_work_of_a_command_is_no_sighting(rig):
    rig.runner.stalled = {"put"}
    rig.send(command("build"))
    assert rig.wait(2 * INTERVAL) == []
    rig.runner.stalled = set()
    assert len(rig.wait(2 * INTERVAL)) == 1
    assert rig.conductor.sightings == []


def test_a_hypervisor_that_cannot_be_read_has_not_lost_its_guests(rig, caplog):
    rig.send(command("build"))
    rig.driver.guests = raising(OSError("unreachable"))
    rig.wait(5 * INTERVAL)
    assert rig.conductor.sightings == []
    assert caplog.text.count("unreachable") == 1
