"""A hypervisor that is slow, that does not answer, or whose disk is full."""

import pytest
from msgspec.structs import replace

from compute_agent.drivers import CallTimedOut
from hostler.model.guest_specs import ImageSource
from hostler.model.guests import HeartbeatReply
from hostler.model.moves import MoveKind, Transfer
from hostler.model.tasks import Progress
from tests.unit.compute_agent.rig import HOST, INTERVAL, SPEC, brief, command, raising

SEND = {"transfer": Transfer(kind=MoveKind.LIVE, move_id="m", source=HOST, destination="other")}


@pytest.mark.parametrize(
    ("operation", "method", "fields"),
    [("build", "spawn", {}), ("stop", "stop", {}), ("send", "send", SEND)],
)
def test_a_call_that_timed_out_gets_no_outcome(rig, monkeypatch, operation, method, fields):

    if operation != "build":
        rig.send(command("build"))
    monkeypatch.setattr(rig.driver, method, raising(CallTimedOut("no answer")))
    monkeypatch.setattr(rig.driver, "destroy", lambda _: pytest.fail("it may yet succeed"))
    assert rig.send(command(operation, 2, **fields)) == []
    monkeypatch.undo()
    assert [outcome.generation for outcome in rig.send(command(operation, 2, **fields))] == [2]


def test_progress_is_reported_for_builds_that_advance_and_for_those_behind_them(rig, monkeypatch):
    rig.runner.stalled.add("spawn")
    rig.send(command("build", 1, "a"), command("build", 2, "stuck"))
    rig.send(command("build", 3, "waiting"))
    rig.wait(INTERVAL)
    assert rig.conductor.progress == []
    monkeypatch.setattr(rig.driver, "progressed", lambda: {"a", "gone"})
    rig.wait(INTERVAL)
    assert rig.conductor.progress == [Progress(HOST, "a", 1), Progress(HOST, "waiting", 3)]


def test_a_command_that_comes_again_renews_its_ticket(rig, monkeypatch):
    rig.runner.stalled.add("spawn")
    monkeypatch.setattr(rig.driver, "renew_ticket", (renewed := []).append)
    for ticket in ("first", "second"):
        image = ImageSource(id="i", disk_format="raw", size=1, sha512="", url="", ticket=ticket)
        rig.send(command("build", guest=replace(SPEC, image=image)))
    assert [image.ticket for image in renewed] == ["second"]


def paused(rig):
    assert brief(rig.send(command("build"))) == [("a", 1, "done", "running")]
    rig.hypervisor.fill_disk("a")
    rig.wait(3 * INTERVAL)
    return rig


def powers(rig):
    return [sighting.power for sighting in rig.conductor.sightings]


def test_a_guest_on_a_full_disk_is_reported_and_goes_on_when_there_is_room(rig):
    assert powers(paused(rig)) == ["disk-full"]
    rig.hypervisor.mend()
    rig.wait(INTERVAL)
    assert powers(rig) == ["disk-full", "running"]


@pytest.mark.parametrize("why", ["forced down", "out of touch"])
def test_a_guest_that_may_run_elsewhere_stays_paused(rig, monkeypatch, why):
    paused(rig)
    if why == "forced down":
        monkeypatch.setattr(
            rig.conductor, "heartbeat", lambda *_: HeartbeatReply(forced_down=(HOST,))
        )
    else:
        rig.conductor.silent.add("heartbeat")
    rig.wait(5 * INTERVAL)
    rig.hypervisor.mend()
    rig.wait(3 * INTERVAL)
    assert rig.driver.guest("a").power == "disk-full"
