"""A control plane for one test, since a rebalance or a fence would touch other tests' hosts."""

from contextlib import closing, contextmanager

from tests.support.processes.control_plane import ControlPlane, Setup
from tests.support.processes.process_cloud import ProcessCloud
from tests.support.sizes import fleet_sections

_NO_QUOTAS = tuple(("quota", name, -1) for name in ("instances", "cores", "ram", "server_groups"))


@contextmanager
def own_cloud(folder, shapes, options=(), **processes):
    setup = Setup("sqlite-redis", (*_NO_QUOTAS, *options), **processes)
    with closing(ControlPlane(folder, setup, fleet_sections("f", shapes))) as plane:
        cloud = ProcessCloud(plane, "f")
        yield cloud
        cloud.await_violations()
        assert "Traceback" not in plane.log("")
