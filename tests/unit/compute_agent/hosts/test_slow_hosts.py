"""A hypervisor that is slow, that does not answer, or whose disk is full."""

import pytest
from msgspec.structs import replace

from compute_agent.drivers import CallTimedOut
from hostler.model.guest_specs import ImageSource
from hostler.model.guests import HeartbeatReply
from hostler.model.moves import MoveKind, Transfer
from hostler.model.tasks import Progress
from tests.unit.compute_agent.node import HOST, INTERVAL, SPEC, brief, command, raising

SEND = {"transfer": Transfer(kind=MoveKind.LIVE, move_id="m", source=HOST, destination="other")}


@pytest.mark.parametrize(
    ("operation", "method", "fields"),
    [("build", "spawn", {}), ("stop", "stop", {}), ("send", "send_live", SEND)],
)
def test_a_call_that_timed_out_gets_no_result(node, monkeypatch, operation, method, fields):

    if operation != "build":
        node.send(command("build"))
    monkeypatch.setattr(node.driver, method, raising(CallTimedOut("no answer")))
    monkeypatch.setattr(node.driver, "destroy", lambda _: pytest.fail("it may yet succeed"))
    assert node.send(command(operation, 2, **fields)) == []
    monkeypatch.undo()
    assert [result.generation for result in node.send(command(operation, 2, **fields))] == [2]


def test_progress_is_reported_for_builds_that_advance_and_for_those_behind_them(node, monkeypatch):
    node.runner.stalled.add("spawn")
    node.send(command("build", 1, "a"), command("build", 2, "stuck"))
    node.send(command("build", 3, "waiting"))
    node.wait(INTERVAL)
    assert node.conductor.progress == []
    monkeypatch.setattr(node.driver, "progressed", lambda: {"a", "gone"})
    node.wait(INTERVAL)
    assert node.conductor.progress == [Progress(HOST, "a", 1), Progress(HOST, "waiting", 3)]


def test_a_command_that_comes_again_renews_its_ticket(node, monkeypatch):
    node.runner.stalled.add("spawn")
    monkeypatch.setattr(node.driver, "renew_ticket", (renewed := []).append)
    for ticket in ("first", "second"):
        image = ImageSource(id="i", disk_format="raw", size=1, sha512="", url="", ticket=ticket)
        node.send(command("build", guest=replace(SPEC, image=image)))
    assert [image.ticket for image in renewed] == ["second"]


def paused(node):
    assert brief(node.send(command("build"))) == [("a", 1, "done", "running")]
    node.hypervisor.fill_disk("a")
    node.wait(3 * INTERVAL)
    return node


def powers(node):
    return [report.power for report in node.conductor.reports]


def test_a_guest_on_a_full_disk_is_reported_and_goes_on_when_there_is_room(node):
    assert powers(paused(node)) == ["disk-full"]
    node.hypervisor.mend()
    node.wait(INTERVAL)
    assert powers(node) == ["disk-full", "running"]


@pytest.mark.parametrize("why", ["forced down", "out of touch"])
def test_a_guest_that_may_run_elsewhere_stays_paused(node, monkeypatch, why):
    paused(node)
    if why == "forced down":
        monkeypatch.setattr(
            node.conductor, "heartbeat", lambda *_: HeartbeatReply(forced_down=(HOST,))
        )
    else:
        node.conductor.silent.add("heartbeat")
    node.wait(5 * INTERVAL)
    node.hypervisor.mend()
    node.wait(3 * INTERVAL)
    assert node.driver.guest("a").power == "disk-full"
