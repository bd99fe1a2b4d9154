"""The `cloud` fixture; tests/support/processes/process_cloud.py says how to use it.

Tests with the same setup run together and share a control plane, whose fleet has the hosts of them
all. With `--dist loadgroup` each goes to one worker.
"""

import zlib
from pathlib import Path

import pytest

from tests.support.processes.control_plane import BACKENDS, ControlPlane, Setup
from tests.support.processes.process_cloud import ProcessCloud
from tests.support.sizes import fleet_sections

_HERE = Path(__file__).parent
_SETUP = pytest.StashKey[Setup]()
_ZONE = pytest.StashKey[str]()
_NEXT_SETUP = pytest.StashKey[Setup | None]()


def pytest_generate_tests(metafunc):
    if "cloud" in metafunc.fixturenames:
        chosen = metafunc.definition.get_closest_marker("backends")
        metafunc.parametrize("cloud", chosen.args if chosen else list(BACKENDS), indirect=True)


@pytest.hookimpl(tryfirst=True)  # before the groups and marks are read
def pytest_collection_modifyitems(items):
    for number, item in enumerate(items):
        if _HERE in item.path.parents and "cloud" in getattr(item, "fixturenames", ()):
            setup = item.stash[_SETUP] = _setup_of(item)
            item.stash[_ZONE] = f"t{number}"
            group = f"{setup.backend}-{zlib.crc32(repr(setup).encode()):08x}"
            item.add_marker(pytest.mark.xdist_group(group))
            if any(setup.backend not in usual.args for usual in item.iter_markers("usually_on")):
                item.add_marker(pytest.mark.slow)


@pytest.hookimpl(tryfirst=True)  # before the fixtures end
def pytest_runtest_teardown(item, nextitem):
    item.stash[_NEXT_SETUP] = nextitem and nextitem.stash.get(_SETUP, None)


def _setup_of(item):
    sections = _arguments(item, "options").items()
    options = sorted((name, *pair) for name, section in sections for pair in section.items())
    return Setup(item.callspec.params["cloud"], tuple(options), **_arguments(item, "processes"))


def _arguments(item, mark_name):
    """The closest mark wins."""
    marks = reversed(list(item.iter_markers(mark_name)))
    return {key: value for mark in marks for key, value in mark.kwargs.items()}


class _Planes:
    """Keeps one control plane running at a time."""

    def __init__(self, items, folders):
        self._items, self._folders = items, folders
        self._running = None

    def get(self, setup):
        if self._running is None or self._running.setup != setup:
            self.stop()
            fleet = {}
            for item in self._items:
                if item.stash.get(_SETUP, None) == setup:
                    fleet |= fleet_sections(item.stash[_ZONE], _arguments(item, "hosts"))
            self._running = ControlPlane(self._folders.mktemp(setup.backend), setup, fleet)
        return self._running

    def stop(self):
        running, self._running = self._running, None
        if running:
            running.close()


@pytest.fixture(scope="module", autouse=True)
def cheap_hashes(cheap_hashes):
    """For every cloud that is started here."""


@pytest.fixture(scope="session")
def planes(request, tmp_path_factory):
    planes = _Planes(request.session.items, tmp_path_factory)
    yield planes
    planes.stop()


@pytest.fixture
def cloud(request, planes):
    plane = planes.get(request.node.stash[_SETUP])
    cloud = ProcessCloud(plane, request.node.stash[_ZONE])
    print(f"The cloud's logs are in {plane.local.state.log}")
    yield cloud
    try:
        cloud.release_builds()
        plane.revive()
        cloud.settle_moves()
        assert cloud.violations() == []
        cloud.cancel_leases()
        assert "Traceback" not in plane.log("")
    except BaseException:
        planes.stop()  # or every later test would fail for this one's fault
        raise
    if request.node.stash.get(_NEXT_SETUP, None) != plane.setup:
        planes.stop()  # an idle cloud's heartbeats would slow the rest of the run
