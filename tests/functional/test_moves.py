"""Migrations, resizes and evacuations, each a claim like any other."""

import pytest

from hostler.cli.client import Refused
from tests.functional.steps.moves import LIVE, boot_on, claimed, ending, moved
from tests.support.samples.capabilities import capabilities_xml
from tests.support.sizes import shape
from tests.support.waiting import until


def stop_agents(cloud):
    for name in cloud.plane.names("compute-agent"):
        cloud.plane.halt(name)


@pytest.mark.options(DEFAULT={"allow_resize_to_same_host": True})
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
