"""A request that hangs or kills a scheduler fails alone. An outside rule does the harm."""

import os
from contextlib import closing, suppress
from pathlib import Path

import pytest

from hostler.cli.client import Refused
from tests.support.processes.control_plane import ControlPlane, Setup
from tests.support.processes.process_cloud import ProcessCloud
from tests.support.sizes import fleet_sections
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("fatal-requests")

_RULE = """
import os, signal
from scheduler.placement import watchdog
from scheduler.rules import Filter

watchdog.seconds_for, watchdog.MOST_GROWTH_MB = lambda count: 1.0, 50


class Harmful(Filter):
    def applies(self, request):
        harm = request.hints.custom.get("harm")
        return bool(harm) and (harm != ("crash in a move",) or bool(request.departure))

    def passes(self, hosts, request):
        (harm,), hoard = request.hints.custom["harm"], []
        if harm.startswith("crash"):
            os.kill(os.getpid(), signal.SIGKILL)
        while True:
            if harm == "hoard" and len(hoard) < 2000:
                hoard.append([sum(range(20_000))] * 100_000)

    def reasons(self, host, request):
        return []
"""


@pytest.fixture(scope="module")
def harmed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fatal")
    (folder / "harmful.py").write_text(_RULE)
    (info := folder / "harmful-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: harmful\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[hostler.filters]\nharmful = harmful:Harmful\n")
    setup = Setup(
        "sqlite-redis",
        (("scheduler", "custom_hints", "harm"),),
        schedulers=1,
        conductors=1,
        agents=1,
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        with closing(ControlPlane(folder, setup, fleet_sections("z", {"a": "16c/16G"}))) as plane:
            cloud = ProcessCloud(plane, "z")
            yield cloud
            assert cloud.violations() == []


def starts(cloud):
    return cloud.plane.log("scheduler").count("is ready")


def refusal_of_move(cloud, server_id):
    return str(cloud.admin.compute("GET", f"/hostler/explain/{server_id}"))


@pytest.mark.parametrize(("harm", "cause"), [("hang", "time"), ("hoard", "memory")])
def test_a_request_that_overruns_is_interrupted(harmed, harm, cause):
    before = starts(harmed)
    guilty = harmed.member.create(hints={"harm": harm})
    assert harmed.member.boot().status == "ACTIVE"
    assert f"too much of a scheduler's {cause}" in harmed.settled(guilty).fault
    assert starts(harmed) == before


@pytest.mark.parametrize(
    ("size", "terms"), [("1c/1G", {}), ("2c/1G", {"start": "best_effort"})], ids=["boot", "lease"]
)
def test_a_request_that_kills_one_scheduler_spares_the_next_and_all_others(harmed, size, terms):
    before, (pid,) = starts(harmed), harmed.plane.pids("scheduler").values()
    guilty = harmed.member.create(size, hints={"harm": "crash", **terms})

    def has_struck():
        """On a slow machine it waits so long that even the first scheduler is wary of it."""
        return not Path(f"/proc/{pid}").exists() or harmed.server(guilty).fault

    until(has_struck, "the scheduler to die")
    innocent = harmed.member.create(), harmed.member.lease()
    assert "planning it crashed a scheduler" in harmed.settled(guilty).fault
    assert harmed.settled(innocent[0]).status == "ACTIVE"
    harmed.await_lease(innocent[1], state="running")
    assert starts(harmed) <= before + 1


def test_a_move_that_kills_one_scheduler_spares_the_next(harmed):
    server = harmed.member.boot(hints={"harm": "crash in a move"})
    before = starts(harmed)
    with suppress(Refused):  # it is accepted if no scheduler has decided in time
        harmed.admin.act(server.id, "migrate")
    until(lambda: "crashed a scheduler" in refusal_of_move(harmed, server.id), "the move to fail")
    assert harmed.member.boot().status == "ACTIVE"
    assert starts(harmed) <= before + 1
