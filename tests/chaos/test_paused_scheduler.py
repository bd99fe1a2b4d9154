"""A scheduler that freezes with the ledger in its hands stops placement for 15 s at most."""

import os
import signal
import time
from contextlib import ExitStack, closing
from pathlib import Path

from hostler.cli.local import pids, service_files
from tests.chaos import freezer
from tests.support.processes.control_plane import ControlPlane, Setup
from tests.support.processes.process_cloud import ProcessCloud
from tests.support.sizes import fleet_sections
from tests.support.waiting import at_once, until

LONGEST_STALL = 15.0
ROOT = Path(__file__).parents[2]


def _stall(plane):
    """Seconds from the freeze until its server is active, and then three more in turn."""
    cloud, root = ProcessCloud(plane, "zone"), plane.local.state.root
    (root / freezer.TRIGGER).touch()
    first = cloud.member.create()
    until((root / freezer.FROZEN).exists, "a scheduler to freeze")
    frozen_at = time.monotonic()
    # A broker could go on handing every other call to the frozen scheduler.
    servers = [cloud.settled(first), *(cloud.member.boot() for _ in range(3))]
    stall = time.monotonic() - frozen_at
    assert [server.status for server in servers] == ["ACTIVE"] * 4
    return stall


def _check(plane):
    schedulers = [pids.identify(pid) for pid in plane.pids("scheduler").values()]
    stall = _stall(plane)
    survivors = [each for each in schedulers if each.is_alive()]
    if plane.setup.backend.startswith("sqlite"):
        assert len(survivors) == 1
        assert "has been silent" in plane.log("supervisor")
    else:
        assert survivors == schedulers
        # It wakes, finds its transaction gone, and must do no harm.
        for each in survivors:
            os.kill(each.pid, signal.SIGCONT)
        until(lambda: "A batch failed" in plane.log("scheduler"), "the scheduler to notice")
    cloud = ProcessCloud(plane, "zone")
    assert (cloud.violations(), cloud.claims()) == ([], {cloud.host("a"): 4})
    assert "Traceback" not in plane.log("")
    return stall


def test_placement_goes_on_within_15_seconds_on_each_database(tmp_path, monkeypatch):
    """The three wait side by side. Only SQLite's has a watchdog, so the servers stand alone."""
    freezer.install(tmp_path)
    paths = [str(tmp_path), str(ROOT), os.environ.get("PYTHONPATH")]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(filter(None, paths)))
    fleet = fleet_sections("zone", {"a": "8c/8G"})
    with ExitStack() as held:

        def start(backend):
            (tmp_path / backend).mkdir()
            setup = Setup(backend, schedulers=2, conductors=1, agents=1)
            return held.enter_context(closing(ControlPlane(tmp_path / backend, setup, fleet)))

        planes = [start("sqlite-redis")]
        monkeypatch.setattr(service_files, "WATCHDOG_SECONDS", None)
        planes += at_once(start, ["postgresql-rabbitmq", "mariadb-redis"])
        stalls = dict(
            zip((each.setup.backend for each in planes), at_once(_check, planes), strict=True)
        )
    print(stalls)
    assert all(5 < stall <= LONGEST_STALL for stall in stalls.values()), stalls
