"""A host falls silent, and real conductors fence and recover it."""

import shlex
import sys

import pytest

from hostler.ledger.hosts import fences
from hostler.model.hosts import FRESH_DISK_KEY, FRESH_DISK_VALUE, FenceState
from tests.integration.own_cloud import own_cloud
from tests.support.sizes import shape
from tests.support.waiting import until

# Notes which host it was asked about, and succeeds once the switch is plugged in.
POWER_SWITCH = """
import pathlib, sys
folder, host = pathlib.Path(sys.argv[1]), sys.argv[2]
with (folder / "asked").open("a") as asked:
    print(host, file=asked)
sys.exit(0 if (folder / "plugged-in").exists() else "no answer from the switch")
"""


@pytest.fixture
def own(tmp_path):
    (tmp_path / "switch.py").write_text(POWER_SWITCH)
    command = shlex.join([sys.executable, str(tmp_path / "switch.py"), str(tmp_path)])
    options = (
        ("DEFAULT", "service_down_time", 5),
        ("fencing", "command", command),
        ("fencing", "delay", 1),
    )
    # The agents take hosts in turn, so the first has `shared-1` and `local-1`.
    shapes = {
        "shared": shape("4c/8G", count=2, shared_storage="nas"),
        "local": shape("4c/8G", count=2),
    }
    with own_cloud(tmp_path, shapes, options, schedulers=1) as cloud:
        yield cloud


def _fences(cloud):
    with cloud.plane.ledger.read() as db:
        return fences.get_all(db)


def _await_fences(cloud, state, hosts):
    def in_state():
        return {host for host, fence in _fences(cloud).items() if fence.state is state}

    until(lambda: in_state() == hosts, lambda: _fences(cloud))


def test_nothing_moves_until_the_fence_command_succeeds(own, tmp_path):
    shared, local = own.host("shared"), own.host("local")
    with own.only(shared):
        kept = own.member.boot().id
    with own.only(local):
        willing = own.member.boot(metadata={FRESH_DISK_KEY: FRESH_DISK_VALUE}).id
        left = own.member.boot().id
    guests, claims = own.guests(), own.claims()

    own.plane.halt("compute-agent-1")
    _await_fences(own, FenceState.FAILED, {shared, local})
    assert "no answer from the switch" in own.plane.log("conductor")
    assert not any(own.service(host)["forced_down"] for host in (shared, local))
    assert (own.guests(), own.claims()) == (guests, claims)
    assert own.moves(kept) == own.moves(willing) == own.moves(left) == []

    (tmp_path / "plugged-in").touch()
    _await_fences(own, FenceState.EVACUATED, {shared, local})
    for moved in (kept, willing):
        until(lambda moved=moved: [each["status"] for each in own.moves(moved)] == ["done"], moved)
        assert own.settled(moved).status == "ACTIVE"
    assert own.server(kept).host == own.host("shared", 2)
    assert own.server(willing).host in (own.host("shared", 2), own.host("local", 2))
    assert (own.server(left).host, own.moves(left)) == (local, [])
    assert set((tmp_path / "asked").read_text().split()) == {shared, local}

    assert own.member.compute("GET", f"/servers/{left}")["server"]["status"] == "UNKNOWN"
    own.await_violations("server-stranded")
    assert "1 server stranded" in own.command("fleet").stdout

    own.plane.revive()
    until(lambda: shared not in own.guests() and own.guests()[local] == [left], own.guests)
    own.update_service(local, forced_down=False)
    assert own.server(left).status == "ACTIVE"
