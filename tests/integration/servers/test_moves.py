"""Migrations, resizes and evacuations, each a claim like any other."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from hostler.cli.client import Refused
from hostler.ledger import hosts
from tests.functional.steps.moves import LIVE, boot_on, claimed, ending, moved
from tests.support.sizes import shape
from tests.support.waiting import at_once, until


def racing(cloud, move, server_ids):
    """No move is placed until all of them wait, so none can end before the next is placed."""
    with ThreadPoolExecutor(len(server_ids)) as pool:
        with cloud.plane.paused("scheduler"):
            results = pool.map(move, server_ids)
            until(lambda: all(cloud.server(id_).task for id_ in server_ids), "the moves to wait")
        return list(results)


def failed_steps(cloud, server_ids):
    """A destination's late check would mend a bad choice, and show only here."""
    return [
        event for id_ in server_ids for event in cloud.events(id_) if event["result"] != "Success"
    ]


def agent_of(cloud, host):
    """The name of its process."""
    with cloud.plane.ledger.read() as db:
        return f"compute-{hosts.get_many(db, [host])[host].agent}"


@pytest.mark.hosts(a="4c/8G")
def test_a_server_deleted_while_its_move_is_scheduled_holds_nothing(cloud):
    """https://bugs.launchpad.net/bugs/1848343"""
    user = cloud.new_user()
    server = user.boot("2c/4G")
    with ThreadPoolExecutor(1) as pool, cloud.plane.paused("scheduler"):
        pool.submit(cloud.admin.act, server.id, "migrate")
        until(lambda: cloud.server(server.id).task == "resize_prep", "the move to be accepted")
        user.remove(server.id)
    assert user.usage() == (0, 0, 0)
    assert cloud.claims() == cloud.guests() == {}
    assert ending(cloud, server.id) in ("cancelled", "error")
    assert user.boot("4c/8G").host == cloud.host("a")
    assert claimed(cloud, "a") == (4, 8192)


@pytest.mark.hosts(a="4c/8G", b="4c/8G", c="64c/128G", d="4c/8G")
@pytest.mark.parametrize("spare_hosts", [1, 2])
def test_parallel_evacuations_keep_anti_affinity(cloud, spare_hosts):
    """https://bugs.launchpad.net/bugs/1735407"""
    group, (a, b, c, d) = cloud.member.group("anti-affinity"), map(cloud.host, "abcd")
    ids = [boot_on(cloud, label, group=group) for label in "ab"]
    if spare_hosts == 1:
        cloud.update_service(d, status="disabled")
    for host in (a, b):
        cloud.update_service(host, forced_down=True)

    def evacuate(server_id):
        try:
            return cloud.admin.act(server_id, "evacuate", {})
        except Refused as refusal:
            return refusal.reason

    refusals = [reason for reason in racing(cloud, evacuate, ids) if reason]
    homes = {cloud.settled(server_id).host for server_id in ids}
    endings = sorted(move["status"] for server_id in ids for move in cloud.moves(server_id))
    if spare_hosts == 1:
        assert homes in ({a, c}, {b, c})
        assert endings == ["done", "error"]
        assert len(refusals) == 1 and "anti-affinity" in refusals[0]
    else:
        assert (homes, endings, refusals) == ({c, d}, ["done", "done"], [])
        assert failed_steps(cloud, ids) == []
    assert cloud.claims() == dict.fromkeys(homes, 1)
    for host in (a, b):
        cloud.update_service(host, forced_down=False)
    until(lambda: cloud.guests().keys() == homes, cloud.guests)
    cloud.await_violations()


@pytest.mark.hosts(a="4c/8G", b="4c/8G", c="64c/128G", d="4c/8G")
def test_parallel_migrations_keep_anti_affinity(cloud):
    """https://bugs.launchpad.net/bugs/1821755"""
    group, (a, b, c, d) = cloud.member.group("anti-affinity"), map(cloud.host, "abcd")
    ids = [boot_on(cloud, label, group=group) for label in "ab"]

    cold = racing(cloud, lambda server_id: moved(cloud, server_id, "migrate"), ids)
    assert set(cold) == {("VERIFY_RESIZE", c), ("VERIFY_RESIZE", d)}
    assert cloud.claims() == dict.fromkeys((a, b, c, d), 1)
    assert failed_steps(cloud, ids) == []
    third = cloud.member.boot(group=group)
    assert (third.status, "anti-affinity" in third.fault) == ("ERROR", True)
    back = at_once(lambda server_id: moved(cloud, server_id, "revertResize"), ids)
    assert back == [("ACTIVE", a), ("ACTIVE", b)]
    assert cloud.guests() == {a: ids[:1], b: ids[1:]}

    live = racing(cloud, lambda server_id: moved(cloud, server_id, "os-migrateLive", LIVE), ids)
    homes = [host for _, host in live]
    # The later one may take the host that the earlier has already left.
    assert (c in homes, len(set(homes)), homes[0] != a, homes[1] != b) == (True, 2, True, True)
    assert [ending(cloud, server_id) for server_id in ids] == ["completed", "completed"]
    assert failed_steps(cloud, ids) == []
    assert cloud.guests() == {host: [id_] for host, id_ in zip(homes, ids, strict=True)}
    assert cloud.claims() == dict.fromkeys(homes, 1)


@pytest.mark.hosts(rack=shape("4c/8G", count=4))
@pytest.mark.usually_on("mariadb-redis")
def test_a_host_that_returns_removes_the_guest_that_was_evacuated(cloud):
    server = cloud.member.boot()
    lost = agent_of(cloud, server.host)
    refuge = next(host for host in cloud.fleet() if agent_of(cloud, host) != lost)
    cloud.plane.halt(lost)
    with pytest.raises(Refused, match="forced down"):
        cloud.admin.act(server.id, "evacuate", {})
    cloud.update_service(server.host, forced_down=True)
    assert moved(cloud, server.id, "evacuate", {"host": refuge}) == ("SHUTOFF", refuge)
    assert moved(cloud, server.id, "os-start") == ("ACTIVE", refuge)
    assert cloud.claims() == {refuge: 1}
    assert cloud.guests() == {server.host: [server.id], refuge: [server.id]}

    cloud.plane.revive()
    cloud.update_service(server.host, forced_down=False)
    until(lambda: cloud.guests() == {refuge: [server.id]}, cloud.guests)
    cloud.await_violations()
    assert moved(cloud, server.id, "os-migrateLive", LIVE | {"host": server.host})[1] == server.host
