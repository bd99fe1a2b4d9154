import pytest

from hostler.model.errors import Conflict
from hostler.model.guests import HeartbeatReply, PowerReport, RegistrationReply, ResyncReport
from tests.unit.compute_agent.node import HOST, INTERVAL, brief, command, raising


def test_no_command_runs_before_a_heartbeat_and_a_registration(node, caplog):
    assert node.conductor.calls == ["heartbeat", "register"]
    node.conductor.silent = {"heartbeat", "register"}
    assert node.boot().send(command("build"), command("destroy", 1, "b")) == node.wait(30) == []
    assert node.conductor.calls.count("register") == 1
    assert len(caplog.records) == 1
    node.conductor.silent = {"register"}
    assert node.wait(30) == []
    node.conductor.silent = set()
    assert len(node.wait(1)) == 2


def test_a_registration_lists_every_guest(node):
    node.send(command("build", 3))
    node.hypervisor.plant("stray")
    node.hypervisor.set_power("a", "off")
    node.boot().wait(3 * INTERVAL)
    guests = node.conductor.registrations[-1].guests
    assert set(guests) == {PowerReport("a", "off", 3), PowerReport("stray", "running", 0)}
    assert node.conductor.reports == []


def test_the_registrations_reply_is_carried_out_before_any_build(node):
    node.send(command("build", 1, "old"))
    node.conductor.registration_reply = RegistrationReply((command("destroy", 2, "old"),))
    node.conductor.silent = {"register"}
    node.boot().send(command("build"))
    node.conductor.silent, node.runner.stalled = set(), {"destroy"}
    assert node.wait(5) == []
    node.runner.stalled = set()
    assert brief(node.wait(0)) == [("old", 2, "done", None), ("a", 1, "done", "running")]


def test_void_commands_are_dropped_whether_they_come_before_the_registrations_reply_or_after(node):
    node.send(*(command("build", 1, name) for name in "abcd"))
    node.hypervisor.reboot()
    node.conductor.registration_reply = RegistrationReply(void=dict.fromkeys("abcd", 2))
    node.conductor.silent = {"register"}
    node.boot().send(command("start", 2, "a"))
    node.conductor.silent = set()
    assert node.wait(5) == node.send(command("hard-reboot", 2, "b")) == []

    node.send(command("start", 3, "c"), command("discard", 2, "d"))
    assert node.hypervisor.guests() == {"a": "off", "b": "off", "c": "running"}


@pytest.mark.parametrize("absence", ["cut off", "frozen"])
@pytest.mark.parametrize(
    "heartbeat_reply",
    [HeartbeatReply(register_again=True), HeartbeatReply(forced_down=(HOST,))],
    ids=["given up", "not yet"],
)
def test_an_agent_that_lived_through_its_absence_obeys_no_void_command(
    node, absence, heartbeat_reply
):
    node.send(command("build"))
    node.send(command("stop", 2))
    if absence == "cut off":
        node.conductor.silent = {"heartbeat"}
    else:
        node.runner.stalled = {"heartbeat"}
    node.wait(5 * INTERVAL)
    node.conductor.registration_reply = RegistrationReply(void={"a": 3})
    assert node.send(command("start", 3)) == []

    node.conductor.silent = node.runner.stalled = set()
    if absence == "frozen":
        assert node.wait(0) == []  # this answer is from before it froze
    node.conductor.heartbeat_reply = heartbeat_reply
    assert node.wait(2 * INTERVAL) == []
    assert (node.hypervisor.guests(), len(node.conductor.registrations)) == ({"a": "off"}, 2)


def test_out_of_touch_only_removals_run_and_the_rest_follow_the_next_heartbeat(node):
    node.conductor.silent = {"heartbeat"}
    node.wait(2 * INTERVAL)
    assert len(node.send(command("build"))) == 1
    node.wait(2 * INTERVAL)
    passed = node.send(command("build", 1, "b"), command("destroy", 2))
    assert brief(passed) == [("a", 2, "done", None)]
    node.conductor.silent = set()
    assert brief(node.wait(1)) == [("b", 1, "done", "running")]
    node.conductor.heartbeat_reply = HeartbeatReply(forced_down=(HOST,))
    node.wait(2 * INTERVAL)
    assert len(node.conductor.registrations) == 1


def test_registering_again_waits_for_a_running_build_but_destroys_go_on(node):
    node.runner.stalled = {"spawn"}
    node.send(command("build"))
    node.conductor.heartbeat_reply = HeartbeatReply(register_again=True)
    node.wait(INTERVAL)
    assert len(node.conductor.registrations) == 1
    passed = node.send(command("build", 1, "b"), command("destroy", 1, "c"))
    assert brief(passed) == [("c", 1, "done", None)]
    node.runner.stalled = set()
    assert len(node.wait(0)) == 2
    assert node.conductor.registrations[1].guests == (PowerReport("a", "running", 1),)


def test_changes_behind_the_agents_back_are_each_reported_once(node):
    node.send(*(command("build", 1, name) for name in "abc"))
    node.hypervisor.remove("a")
    node.hypervisor.set_power("b", "crashed")
    node.hypervisor.plant("d")
    node.wait(3 * INTERVAL)
    assert sorted(node.conductor.reports, key=lambda each: each.server_id) == [
        PowerReport("a", None, 1),
        PowerReport("b", "crashed", 1),
        PowerReport("d", "running", 0),
    ]
    assert set(node.hypervisor.guests()) == set("bcd")


def test_guests_that_the_ledger_has_wrong_are_reported_again(node):
    node.send(command("build"))
    node.conductor.differing = {"host-1": ["a", "ghost"]}
    node.wait(12 * INTERVAL)
    assert node.conductor.summaries == [ResyncReport("host-1", {"a": "running"})] * 2
    assert sorted(node.conductor.reports, key=lambda each: each.server_id) == [
        PowerReport("a", "running", 1),
        PowerReport("ghost", None, 0),
    ]


def test_an_unacknowledged_report_is_put_right_even_if_the_guest_changes_back(node):
    node.send(command("build"))
    node.hypervisor.set_power("a", "off")
    node.conductor.silent = {"report_power"}
    node.wait(2 * INTERVAL)
    node.hypervisor.set_power("a", "running")
    node.conductor.silent = set()
    node.wait(3 * INTERVAL)
    assert [each.power for each in node.conductor.reports] == ["off", "off", "running"]


def test_a_refused_report_is_made_again(node):
    node.send(command("build"))
    node.hypervisor.set_power("a", "off")
    node.conductor.report_power = raising(Conflict("still due"))
    node.wait(2 * INTERVAL)
    del node.conductor.report_power
    node.wait(3 * INTERVAL)
    assert node.conductor.reports == [PowerReport("a", "off", 1)]


def test_a_repeated_result_that_is_no_longer_true_is_followed_by_a_report(node):
    node.send(command("build"))
    node.hypervisor.remove("a")
    node.wait(INTERVAL)
    assert brief(node.send(command("build"))) == [("a", 1, "done", "running")]
    node.wait(INTERVAL)
    assert node.conductor.reports == [PowerReport("a", None, 1)] * 2


def test_the_work_of_a_command_is_no_report(node):
    node.runner.stalled = {"put"}
    node.send(command("build"))
    assert node.wait(2 * INTERVAL) == []
    node.runner.stalled = set()
    assert len(node.wait(2 * INTERVAL)) == 1
    assert node.conductor.reports == []


def test_a_hypervisor_that_cannot_be_read_has_not_lost_its_guests(node, caplog):
    node.send(command("build"))
    node.driver.guests = raising(OSError("unreachable"))
    node.wait(5 * INTERVAL)
    assert node.conductor.reports == []
    assert caplog.text.count("unreachable") == 1
