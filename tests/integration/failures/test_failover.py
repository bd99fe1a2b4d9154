"""A cloud of real processes whose PostgreSQL is replaced by a standby that lacks commits."""

from contextlib import ExitStack, closing

import pytest

from tests.support.private_servers import PrivatePostgreSQL
from tests.support.private_servers.failover import PgBouncer, PostgreSQLStandby
from tests.support.processes.control_plane import ControlPlane, Setup
from tests.support.processes.process_cloud import ProcessCloud
from tests.support.sizes import fleet_sections
from tests.support.user import statuses
from tests.support.waiting import until

pytestmark = pytest.mark.slow

CONTROLLERS = ("conductor-1", "scheduler-1")


def _cloud(held, folder, url):
    options = (("database", "connection", url), ("network.default", "cidr", "10.0.0.0/24"))
    setup = Setup("sqlite-redis", options, schedulers=1, conductors=1, agents=1)
    fleet = fleet_sections("f", {"a": "8c/8G", "b": "8c/8G"})
    return ProcessCloud(held.enter_context(closing(ControlPlane(folder, setup, fleet))), "f")


@pytest.mark.parametrize("restarted", [False, True])
def test_a_cloud_mends_itself_after_a_promotion_that_lost_commits(tmp_path, restarted):
    """Controllers that start anew remember nothing, so then only the agent can tell."""
    with ExitStack() as held:
        primary = held.enter_context(PrivatePostgreSQL())
        standby = held.enter_context(PostgreSQLStandby(primary))
        hosts = f"127.0.0.1:{primary.port},127.0.0.1:{standby.port}"
        cloud = _cloud(held, tmp_path, f"postgresql://hostler@{hosts}/hostler")
        member, plane = cloud.member, cloud.plane
        doomed, deleted = (member.boot(networks="auto").id for _ in range(2))
        standby.cut_off()
        for action in ("os-stop", "os-start"):
            member.act(doomed, action)
            cloud.settled(doomed)
        member.remove(deleted)
        missed = member.boot(networks="auto")

        for name in CONTROLLERS if restarted else ():
            plane.halt(name)
        primary.stop()
        standby.promote()
        plane.revive()
        until(lambda: "agrees with the hosts again" in plane.log("conductor"), "the repair")

        assert cloud.violations() == []
        member.remove(doomed)
        later = member.boot(networks="auto")
        assert {each.id: each.status for each in cloud.servers()} == dict.fromkeys(
            (missed.id, later.id), "ACTIVE"
        )
        assert cloud.server(missed.id).body["addresses"] == missed.body["addresses"]
        nics = [nic for each in (missed, later) for nic in each.body["addresses"]["default"]]
        assert len({nic["addr"] for nic in nics}) == 2
        assert len({nic["OS-EXT-IPS-MAC:mac_addr"] for nic in nics}) == 2
        assert plane.log("").count("has gone back in time") == 1
        assert "Traceback" not in plane.log("")


def test_a_cloud_runs_through_pgbouncer(tmp_path):
    with ExitStack() as held:
        server = held.enter_context(PrivatePostgreSQL())
        cloud = _cloud(held, tmp_path, held.enter_context(PgBouncer(server)).url)
        cloud.member.race(8, networks="auto")
        assert statuses(cloud.all_settled()) == {"ACTIVE": 8}
        conf = str(cloud.plane.local.state.config_file("conductor-1"))
        backup = cloud.run_hostler("db", "backup", str(tmp_path / "backup"), "--config-file", conf)
        assert backup.returncode == 0, backup.stderr
        assert cloud.violations() == []
        assert "Traceback" not in cloud.plane.log("")
