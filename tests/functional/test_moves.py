"""Migrations, resizes and evacuations, each a claim like any other."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from hostler.cli.client import Refused
from hostler.ledger import hosts
from tests.support.samples.capabilities import capabilities_xml
from tests.support.sizes import shape
from tests.support.waiting import at_once, until

LIVE = {"host": None, "block_migration": "auto"}


def boot_on(cloud, label, size="1c/1G", **fields):
    with cloud.only(cloud.host(label)):
        server = cloud.member.boot(size, **fields)
    assert server.status == "ACTIVE"
    return server.id


def moved(cloud, server_id, action, arguments=None):
    """Its status and host once the action has run its course."""
    cloud.admin.act(server_id, action, arguments)
    server = cloud.settled(server_id)
    return server.status, server.host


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


def ending(cloud, server_id):
    return cloud.moves(server_id)[0]["status"]


def claimed(cloud, label):
    figures = cloud.fleet()[cloud.host(label)]["claimed"]
    return figures["vcpus"], figures["memory_mb"]


def agent_of(cloud, host):
    """The name of its process."""
    with cloud.plane.ledger.read() as db:
        return f"compute-{hosts.get_many(db, [host])[host].agent}"


def stop_agents(cloud):
    for name in cloud.plane.pids("compute-agent"):
        cloud.plane.halt(name)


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


@pytest.mark.options(DEFAULT={"allow_resize_to_same_host": True})
@pytest.mark.usually_on("sqlite-redis")
@pytest.mark.hosts(a="4c/8G")
def test_a_resize_on_one_host_holds_the_larger_of_each_amount(cloud):
    """https://bugs.launchpad.net/bugs/1790204"""
    user, a = cloud.new_user(), cloud.host("a")
    server_id = user.boot("3c/4G").id
    for size, held, settle, kept in [
        ("4c/6G", (4, 6144), "revertResize", (3, 4096)),
        ("4c/6G", (4, 6144), "confirmResize", (4, 6144)),
        ("1c/8G", (4, 8192), "confirmResize", (1, 8192)),
    ]:
        user.act(server_id, "resize", {"flavorRef": cloud.plane.flavor(size)})
        assert cloud.settled(server_id).status == "VERIFY_RESIZE"
        assert claimed(cloud, "a") == user.usage()[1:] == held
        assert moved(cloud, server_id, settle) == ("ACTIVE", a)
        flavor = cloud.server(server_id).body["flavor"]
        assert claimed(cloud, "a") == user.usage()[1:] == (flavor["vcpus"], flavor["ram"]) == kept
        assert cloud.hypervisor(a).guests() == {server_id: "running"}


@pytest.mark.hosts(a="4c/8G", b="4c/8G")
def test_a_requested_host_lasts_for_one_move(cloud):
    """https://bugs.launchpad.net/bugs/1797580"""
    a, b = map(cloud.host, "ab")
    server_id = cloud.admin.boot(host=a).id
    assert moved(cloud, server_id, "migrate", {"host": b}) == ("VERIFY_RESIZE", b)
    assert moved(cloud, server_id, "confirmResize") == ("ACTIVE", b)
    assert (cloud.guests(), cloud.claims()) == ({b: [server_id]}, {b: 1})
    assert moved(cloud, server_id, "os-migrateLive", LIVE) == ("ACTIVE", a)
    assert (cloud.guests(), cloud.claims()) == ({a: [server_id]}, {a: 1})
    fields = ("migration_type", "status", "source_compute", "dest_compute")
    assert [tuple(map(move.get, fields)) for move in cloud.moves(server_id)] == [
        ("live-migration", "completed", b, a),
        ("migration", "confirmed", a, b),
    ]


@pytest.mark.hosts(a="4c/8G")
@pytest.mark.usually_on("postgresql-rabbitmq")
def test_a_failed_evacuation_leaves_the_only_copy(cloud):
    """https://bugs.launchpad.net/bugs/1713783"""
    server_id, a = cloud.member.boot().id, cloud.host("a")
    stop_agents(cloud)
    cloud.update_service(a, forced_down=True)
    with pytest.raises(Refused, match=f"No valid host.* hostler explain {server_id}"):
        cloud.admin.act(server_id, "evacuate", {})
    assert ending(cloud, server_id) == "error"
    cloud.plane.revive()
    cloud.update_service(a, forced_down=False)
    # An agent clears up before it builds.
    later = cloud.member.boot()
    assert (cloud.guests(), cloud.claims()) == ({a: sorted([server_id, later.id])}, {a: 2})
    assert cloud.hypervisor(a).guests()[server_id] == "running"
    assert cloud.server(server_id)[1:4] == ("ACTIVE", None, a)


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


@pytest.mark.hosts(a="4c/8G", b="4c/8G")
def test_an_aborted_live_migration_leaves_the_guest_running_where_it_was(cloud):
    server_id, (a, b) = boot_on(cloud, "a"), map(cloud.host, "ab")
    cloud.hypervisor(a).hold("send")
    cloud.admin.act(server_id, "os-migrateLive", LIVE)
    until(cloud.hypervisor(a).held, "the migration to begin")
    assert cloud.server(server_id)[1:4] == ("MIGRATING", "migrating", a)
    assert cloud.claims() == {a: 1, b: 1}
    for action in ("os-stop", "migrate"):
        with pytest.raises(Refused, match="while it is moving"):
            cloud.admin.act(server_id, action)
    (move,) = cloud.admin.compute("GET", f"/servers/{server_id}/migrations")["migrations"]
    assert (move["status"], move["dest_compute"]) == ("running", b)

    cloud.admin.compute("DELETE", f"/servers/{server_id}/migrations/{move['id']}")
    assert cloud.settled(server_id)[1:4] == ("ACTIVE", None, a)
    assert ending(cloud, server_id) == "cancelled"
    assert cloud.hypervisor(a).guests() == {server_id: "running"}
    assert (cloud.guests(), cloud.claims()) == ({a: [server_id]}, {a: 1})


@pytest.mark.hosts(
    a=shape("4c/8G", shared_storage="moves"), b="64c/128G", c=shape("2c/4G", shared_storage="moves")
)
def test_a_live_migration_without_block_migration_stays_with_its_disks(cloud):
    server_id, shared = boot_on(cloud, "a"), LIVE | {"block_migration": False}
    with pytest.raises(Refused, match="shared storage"):
        cloud.admin.act(server_id, "os-migrateLive", shared | {"host": cloud.host("b")})
    assert moved(cloud, server_id, "os-migrateLive", shared) == ("ACTIVE", cloud.host("c"))
    assert moved(cloud, server_id, "os-migrateLive", LIVE) == ("ACTIVE", cloud.host("b"))


_PINNED = shape(capabilities=capabilities_xml(cells=1, cores=6, threads=1), cpu_dedicated_set="0-5")


@pytest.mark.hosts(a=_PINNED, b=_PINNED)
def test_a_resize_fits_its_pins_afresh(cloud):
    a, b = (cloud.hypervisor(cloud.host(label)) for label in "ab")
    small, large, huge = (
        cloud.flavor(f"{n}c/1G", {"hw:cpu_policy": "dedicated"}) for n in (2, 4, 5)
    )
    server_id, neighbour = (boot_on(cloud, label, flavorRef=small) for label in "ab")
    former = a.fits()[server_id]
    assert set(former.held_cpus) == set(b.fits()[neighbour].held_cpus)

    with pytest.raises(Refused, match="No valid host") as refusal:
        cloud.member.act(server_id, "resize", {"flavorRef": huge})
    assert cloud.zone not in str(refusal.value).replace(f"zone {cloud.zone}", "")
    assert moved(cloud, server_id, "resize", {"flavorRef": large}) == ("VERIFY_RESIZE", b.host)
    assert sorted(cpu for fit in b.fits().values() for cpu in fit.held_cpus) == list(range(6))
    assert [host["claimed"]["pinned_cpus"] for _, host in sorted(cloud.fleet().items())] == [2, 6]

    assert moved(cloud, server_id, "revertResize") == ("ACTIVE", a.host)
    assert (a.fits(), list(b.fits())) == ({server_id: former}, [neighbour])
    assert [host["claimed"]["pinned_cpus"] for _, host in sorted(cloud.fleet().items())] == [2, 2]
