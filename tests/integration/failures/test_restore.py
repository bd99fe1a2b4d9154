"""Backup, restore and repair, as an operator does them."""

import json
import signal

import pytest

from hostler.cli.local.seed import IMAGE_NAMES
from hostler.ledger import schema
from hostler.ledger.backup import dump
from tests.support.sizes import shape
from tests.support.user import statuses
from tests.support.waiting import until

pytestmark = [
    pytest.mark.backends("sqlite-redis"),
    pytest.mark.processes(schedulers=1, conductors=1, agents=1),
    pytest.mark.hosts(pair=shape("4c/4G", count=2)),
]
_, OTHER_IMAGE = IMAGE_NAMES


def _restore(cloud, file):
    conf = cloud.plane.local.state.config_file("conductor-1")
    return cloud.run_hostler("db", "restore", str(file), "--overwrite", "--config-file", str(conf))


def _forget_killed_controllers(ledger):
    """Earlier tests have killed some, and they count for a minute while this one is connected."""

    def reporting():
        with ledger.read() as db:
            return len(db.execute(schema.controllers.select()).all())

    ledger.write(lambda tx: tx.execute(schema.controllers.delete()))
    until(lambda: reporting() == 2, "the living ones to report again")


def _all_up(cloud):
    hosts = cloud.admin.compute("GET", "/hostler/fleet")["hosts"]
    return all(host["state"] == "up" for host in hosts)


def _do(cloud, server_id, action, arguments=None):
    """Returns the server's status, and what its guest is doing."""
    cloud.member.act(server_id, action, arguments)
    server = cloud.settled(server_id)
    return server.status, cloud.hypervisor(server.host).guests()[server_id]


def test_a_restored_cloud_loses_no_guest_and_works_again(cloud, tmp_path):
    stopped, rebuilt, deleted = (cloud.member.boot().id for _ in range(3))
    with cloud.plane.paused("compute-agent"):
        cloud.member.act(rebuilt, "rebuild", {"imageRef": OTHER_IMAGE})
        with cloud.plane.paused("scheduler"), (tmp_path / "backup").open("wb") as file:
            waiting = cloud.member.create()
            dump.save(cloud.plane.ledger, file)
    cloud.all_settled()
    for action in ("os-stop", "os-start", "os-stop"):
        _do(cloud, stopped, action)
    _do(cloud, rebuilt, "rebuild", {"imageRef": next(iter(IMAGE_NAMES))})
    cloud.member.remove(deleted)
    later = cloud.member.boot(group=cloud.member.group("anti-affinity"), metadata={"a": "b"})
    before, guests = cloud.servers(), cloud.guests()

    _forget_killed_controllers(cloud.plane.ledger)
    refused = _restore(cloud, tmp_path / "backup")
    assert (refused.returncode, "still running" in refused.stderr) == (2, True)
    for name in ("conductor-1", "scheduler-1"):
        cloud.plane.halt(name, signal.SIGTERM)
    restored = _restore(cloud, tmp_path / "backup")
    assert restored.returncode == 0, restored.stderr
    cloud.plane.revive()
    cloud.await_violations(
        "host-on-hold", "guest-unknown", "guest-missing", "guest-without-claim", "build-stranded"
    )
    until(lambda: _all_up(cloud), "every host to register")
    repair = cloud.run_hostler("audit", "--repair", "--json")
    assert repair.returncode == 0, repair.stdout
    steps = {(step["action"], *step["servers"]) for step in json.loads(repair.stdout)["steps"]}
    assert steps == {
        ("adopt-server", later.id),
        ("adopt-guest", waiting),
        ("mark-deleted", deleted),
        ("record-rebuild", rebuilt),
        ("end-hold",),
    }
    assert cloud.guests() == guests
    kept = ("id", "status", "tenant_id", "image", "flavor", "metadata", "server_groups")
    assert [[s.host, *map(s.body.get, kept)] for s in cloud.servers()] == [
        [s.host, *map(s.body.get, kept)] for s in before
    ]

    assert _do(cloud, stopped, "os-start") == ("ACTIVE", "running")
    for server in before:
        assert _do(cloud, server.id, "os-stop") == ("SHUTOFF", "off")
        assert _do(cloud, server.id, "reboot", {"type": "HARD"}) == ("ACTIVE", "running")
        assert _do(cloud, server.id, "rebuild", {"imageRef": OTHER_IMAGE}) == ("ACTIVE", "running")
    cloud.member.race(5)
    assert statuses(cloud.all_settled()) == {"ACTIVE": 8, "ERROR": 1}
    for server in cloud.servers():
        cloud.member.delete(server.id)
    assert (cloud.all_settled(), cloud.guests(), cloud.claims()) == ([], {}, {})


def test_a_guest_that_was_moved_by_hand_is_adopted_and_a_stranger_is_left(cloud):
    server = cloud.member.boot()
    (other,) = cloud.fleet().keys() - {server.host}
    cloud.hypervisor(server.host).move(server.id, cloud.hypervisor(other))
    cloud.hypervisor(other).plant("stranger")
    cloud.await_violations("guest-missing", "guest-without-claim", "guest-unknown")
    repair = cloud.run_hostler("audit", "--repair")
    step, left, advice, _ = repair.stdout.splitlines()
    assert step.startswith(f"adopt-guest: Server {server.id} is now on {other}")
    assert (repair.returncode, left.split(":")[0]) == (1, "guest-unknown")
    assert "remove it from the hypervisor by hand" in advice
    assert _do(cloud, server.id, "os-stop") == ("SHUTOFF", "off")
    cloud.hypervisor(other).remove("stranger")
    cloud.await_violations()
