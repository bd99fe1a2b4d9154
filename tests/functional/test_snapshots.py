"""Snapshots and backups. Whatever happens meanwhile, the image ends whole or gone."""

import shutil
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest
from msgspec.structs import replace

from compute_agent.images import upload
from conductor.images import store
from conductor.images.operations import MOST_PROPERTIES
from hostler.cli.client import Refused
from hostler.ledger import images
from hostler.model.images import Image
from tests.support.waiting import until

pytestmark = pytest.mark.hosts(a="8c/16G")
on_sqlite = pytest.mark.databases("sqlite")
DAILY = {"backup_type": "daily", "rotation": 1}


def saved(cloud, server_id, user=None, **arguments):
    """The image as the server's owner sees it, once the server is done with it."""
    image_id = (user or cloud.member).snapshot(server_id, **arguments)
    cloud.settled(server_id)
    return cloud.member.images().get(image_id)


def names(cloud):
    return sorted(image["name"] for image in cloud.member.images().values())


def change(cloud, image_id, key, value, expect=200):
    headers = {"Content-Type": "application/openstack-images-v2.1-json-patch"}
    patch = {"op": "remove"} if value is None else {"op": "add", "value": value}
    path = f"/image/v2/images/{image_id}"
    cloud.member.client.patch(path, [patch | {"path": f"/{key}"}], headers=headers, expect=expect)


def failure(cloud, server_id):
    (failed,) = (event for event in cloud.events(server_id) if event["result"] == "Error")
    return failed["details"]


def assert_nothing_is_left(cloud):
    assert cloud.member.images() == {}
    cloud.advance(store.LEASE_SECONDS + 1)
    cloud.call(cloud.operations.image_store.sweep)
    assert list(Path(cloud.conf.images.store_path).glob("*")) == []
    assert cloud.member.images() == {}


@pytest.fixture(params=["copied", "sent"])
def held(request, monkeypatch):
    """Begins a snapshot, which stands still for the block while its disk is copied or sent."""

    @contextmanager
    def hold(cloud, server, **arguments):
        hypervisor, receive, holding = cloud.hypervisor(server.host), store._until, [True]

        def slowly(lost, chunks):
            until(lambda: not holding, "the end of the block", timeout=10_000)
            return receive(lost, chunks)

        if request.param == "copied":
            hypervisor.hold("snapshot")
        else:
            monkeypatch.setattr(store, "_until", slowly)
        image_id = cloud.member.snapshot(server.id, **arguments)
        until(
            lambda: hypervisor.held() or cloud.member.images()[image_id]["status"] == "saving",
            "the snapshot to get under way",
        )
        yield image_id
        hypervisor.release()
        holding.clear()

    return hold


def test_a_snapshot_is_a_private_image_that_boots(cloud):
    server = cloud.member.boot()
    image_id = cloud.member.snapshot(server.id, "before", metadata={"purpose": "test"})
    assert cloud.server(server.id)[1:3] == ("ACTIVE", "image_snapshot")
    assert cloud.member.images()[image_id]["status"] == "queued"
    with pytest.raises(Refused, match="while it is snapshotting"):
        cloud.member.snapshot(server.id)
    assert cloud.settled(server.id).status == "ACTIVE"
    expected = {
        "name": "before",
        "status": "active",
        "visibility": "private",
        "disk_format": "raw",
        "min_disk": 1,
        "instance_uuid": server.id,
        "image_type": "snapshot",
        "base_image_ref": server.body["image"]["id"],
        "purpose": "test",
    }
    (image,) = cloud.member.images().values()
    assert {key: image[key] for key in expected} == expected
    assert cloud.member.boot(imageRef=image_id).status == "ACTIVE"


@on_sqlite
def test_properties_are_inherited_and_a_simulated_disk_is_kept_off_real_hosts(cloud):
    kept = {"os_distro": "debian", "hw_disk_bus": "scsi"}
    dropped = {"cache_in_nova": "1", "cinder_encryption_key_id": "x", "backup_type": "daily"}
    base = Image(
        id="0" * 8 + "-0000" * 3 + "-" + "0" * 12,
        name="",
        min_memory_mb=64,
        properties=kept | dropped,
    )
    cloud.ledger.write(lambda tx: images.add(tx, base))
    image = saved(cloud, cloud.member.boot(imageRef=base.id).id, cloud.admin)
    assert image.items() >= (kept | {"min_ram": 64, "img_hv_type": "simulated"}).items()
    assert (image["owner"], image.keys() & dropped.keys()) == (cloud.member.project_id, set())
    for value in (None, "qemu"):
        change(cloud, image["id"], "img_hv_type", value, expect=403)
    change(cloud, image["id"], "os_distro", None)


@on_sqlite
def test_the_snapshot_of_an_image_with_the_most_properties_can_be_edited(cloud):
    full = {f"note{number}": "" for number in range(MOST_PROPERTIES)}
    base = Image(id=str(uuid.uuid4()), name="", properties=full)
    cloud.ledger.write(lambda tx: images.add(tx, base))
    image_id = saved(cloud, cloud.member.boot(imageRef=base.id).id)["id"]
    change(cloud, image_id, "protected", True)
    change(cloud, image_id, "note0", None)
    change(cloud, image_id, "another", "", expect=400)


@on_sqlite
@pytest.mark.parametrize(
    ("action", "status"),
    [("pause", "PAUSED"), ("os-stop", "SHUTOFF"), ("suspend", "SUSPENDED"), ("lock", "ACTIVE")],
)
def test_a_server_stays_as_it_was(cloud, action, status):
    server = cloud.member.boot()
    cloud.member.act(server.id, action)
    cloud.settled(server.id)
    before = cloud.hypervisor(server.host).guests()
    assert saved(cloud, server.id)["status"] == "active"
    assert cloud.server(server.id).status == status
    assert cloud.hypervisor(server.host).guests() == before


def test_backups_rotate_by_server_and_type(cloud):
    first, second = cloud.member.boot().id, cloud.member.boot().id
    saved(cloud, first, name="snapshot")
    saved(cloud, second, name="of another", **DAILY)
    for name, kind in [("1", "daily"), ("2", "Daily"), ("3", "daily"), ("4", "daily")]:
        newest = saved(cloud, first, name=name, backup_type=kind, rotation=2)
    assert (newest["image_type"], newest["backup_type"]) == ("backup", "daily")
    assert names(cloud) == ["2", "3", "4", "of another", "snapshot"]

    change(cloud, newest["id"], "protected", True)
    assert saved(cloud, first, name="5", backup_type="daily", rotation=0) is None
    assert names(cloud) == ["2", "4", "of another", "snapshot"]


@on_sqlite
def test_a_backup_is_the_newest_whatever_the_clocks_say(cloud, caplog):
    caplog.set_level("INFO", "conductor.servers.snapshots")
    server = cloud.member.boot()
    old_id = saved(cloud, server.id, name="old", **DAILY)["id"]
    with cloud.ledger.transaction() as tx:
        (old,) = images.get_many(tx, [old_id]).values()
        images.save(tx, replace(old, created_at=old.created_at + 3600))
    saved(cloud, server.id, name="new", **DAILY)
    assert names(cloud) == ["new"]
    assert f"Backup {old_id} of server {server.id} is deleted" in caplog.text


@on_sqlite
def test_a_backup_that_fails_pushes_none_out(cloud):
    server = cloud.member.boot()
    saved(cloud, server.id, name="good", **DAILY)
    cloud.hypervisor(server.host).fail("snapshot", 2)
    for rotation in (1, 0):
        assert saved(cloud, server.id, backup_type="daily", rotation=rotation) is None
    assert (cloud.server(server.id).status, names(cloud)) == ("ACTIVE", ["good"])


def test_the_server_is_deleted_meanwhile(cloud, held):
    server = cloud.member.boot()
    with held(cloud, server):
        cloud.member.delete(server.id)
        assert cloud.member.images() == {}
    until(lambda: not cloud.member.sees(server.id), "the server to go")
    assert (cloud.guests(), cloud.claims()) == ({}, {})
    assert_nothing_is_left(cloud)


@on_sqlite
def test_a_whole_image_outlasts_a_delete_that_overtakes_its_result(cloud):
    server = cloud.member.boot()
    with cloud.network.dropping("report_result"):
        image_id = cloud.member.snapshot(server.id)
        until(lambda: cloud.member.images()[image_id]["status"] == "active", "the upload")
        assert cloud.server(server.id).task == "image_snapshot"
        cloud.member.delete(server.id)
    until(lambda: not cloud.member.sees(server.id), "the server to go")
    assert cloud.member.boot(imageRef=image_id).status == "ACTIVE"


@on_sqlite
def test_the_image_is_deleted_meanwhile(cloud, held):
    server = cloud.member.boot()
    with held(cloud, server) as image_id:
        cloud.member.client.image("DELETE", f"/v2/images/{image_id}")
    assert cloud.settled(server.id).status == "ACTIVE"
    assert failure(cloud, server.id) == upload.IMAGE_DELETED
    assert_nothing_is_left(cloud)


@on_sqlite
@pytest.mark.options(compute={"max_concurrent_snapshots": 1})
def test_projects_take_turns_at_a_hosts_slots(cloud):
    other = cloud.new_user()
    *many, single = [user.boot() for user in [cloud.member] * 4 + [other]]
    hypervisor = cloud.hypervisor(single.host)
    hypervisor.hold("snapshot")
    for user, server in zip([cloud.member] * 4 + [other], [*many, single], strict=True):
        user.snapshot(server.id)
        cloud.advance(1)
    for server in (*many[:2], single, *many[2:]):
        assert until(hypervisor.held, "the next copy") == [server.id]
        hypervisor.let_pass(server.id)
        cloud.settled(server.id)


@on_sqlite
@pytest.mark.options(compute={"max_concurrent_snapshots": 1})
def test_deleting_the_image_frees_a_server_that_waits_for_a_slot(cloud):
    busy, waiting, last = (cloud.member.boot() for _ in range(3))
    hypervisor, ids = cloud.hypervisor(busy.host), {}
    hypervisor.hold("snapshot")
    for server in (busy, waiting, last):
        ids[server.id] = cloud.member.snapshot(server.id)
        cloud.advance(1)
    cloud.member.client.image("DELETE", f"/v2/images/{ids[waiting.id]}")
    cloud.advance(1)
    assert cloud.server(waiting.id).task is None
    assert failure(cloud, waiting.id) == upload.IMAGE_DELETED
    cloud.advance(10)
    assert hypervisor.held() == [busy.id]
    hypervisor.release()
    cloud.settled(last.id)
    assert cloud.member.images()[ids[last.id]]["status"] == "active"


@on_sqlite
def test_deleting_the_image_ends_a_long_copy_at_once(cloud):
    server = cloud.member.boot()
    cloud.hypervisor(server.host).hold("snapshot")
    image_id = cloud.member.snapshot(server.id)
    until(cloud.hypervisor(server.host).held, "the copy to begin")
    cloud.member.client.image("DELETE", f"/v2/images/{image_id}")
    cloud.advance(1)
    assert cloud.server(server.id).task is None


@on_sqlite
def test_the_host_is_forced_down_meanwhile(cloud, held):
    server = cloud.member.boot()
    with held(cloud, server):
        cloud.update_service(server.host, forced_down=True)
        assert (cloud.server(server.id).task, cloud.member.images()) == (None, {})
        with pytest.raises(Refused, match="its host is forced down"):
            cloud.member.snapshot(server.id)
    assert_nothing_is_left(cloud)
    cloud.update_service(server.host, forced_down=False)


@on_sqlite
@pytest.mark.parametrize("agent_dies", [True, False])
def test_the_host_reboots_meanwhile_and_starts_the_guest_again(cloud, held, agent_dies):
    server = cloud.member.boot()
    with held(cloud, server):
        cloud.hypervisor(server.host).reboot()
        if agent_dies:
            cloud.restart("compute-agent")
    assert cloud.settled(server.id).status == "ACTIVE"
    assert cloud.hypervisor(server.host).guests() == {server.id: "running"}
    assert "reboot of the host" in failure(cloud, server.id)
    assert [each["status"] for each in cloud.member.images().values()] == (
        [] if agent_dies else ["active"]
    )


@on_sqlite
@pytest.mark.parametrize("victim", ["conductor", "compute-agent"])
def test_a_service_dies_meanwhile(cloud, held, victim):
    server = cloud.member.boot()
    saved(cloud, server.id, name="old", **DAILY)
    with held(cloud, server, name="new", **DAILY) as image_id:
        cloud.restart(victim)
    cloud.settled(server.id)
    assert (names(cloud), cloud.member.images()[image_id]["status"]) == (["new"], "active")
    cloud.call(cloud.operations.image_store.sweep)
    assert len(list(Path(cloud.conf.images.store_path).iterdir())) == 1


@on_sqlite
def test_the_store_is_full(cloud, monkeypatch):
    server, usage = cloud.member.boot(), shutil.disk_usage("/")._replace(free=0)
    monkeypatch.setattr(store.shutil, "disk_usage", lambda _: usage)
    assert saved(cloud, server.id) is None
    assert failure(cloud, server.id).startswith("The image store has no room for this image.")
    assert cloud.server(server.id).status == "ACTIVE"
    monkeypatch.undo()
    assert_nothing_is_left(cloud)


@on_sqlite
def test_the_projects_limits_hold(make_cloud):
    cloud = make_cloud(
        hosts={"a": "8c/16G"}, images={"max_per_project": 2, "max_project_size_mb": 1}
    )
    server, client = cloud.member.boot(), cloud.member.client
    fields = {"disk_format": "raw", "container_format": "bare"}
    filler = client.image("POST", "/v2/images", fields)["id"]
    client.put(f"/image/v2/images/{filler}/file", b"x" * 2**20, expect=204)
    assert saved(cloud, server.id) is None
    assert "max_project_size_mb" in failure(cloud, server.id)

    client.image("POST", "/v2/images", fields)
    with pytest.raises(Refused, match="max_per_project") as refusal:
        cloud.member.snapshot(server.id)
    assert (refusal.value.status, cloud.server(server.id).task) == (403, None)


@on_sqlite
def test_only_a_snapshot_that_stands_still_times_out_and_those_behind_it_wait(make_cloud):
    cloud = make_cloud(
        hosts={"a": "8c/16G"},
        DEFAULT={"instance_build_timeout": 30},
        compute={"max_concurrent_snapshots": 1},
    )
    first, second = cloud.member.boot(), cloud.member.boot()
    (driver,) = cloud.plane._drivers.values()
    driver._host = replace(driver._host, snapshot_seconds=100)  # past the life of a ticket too
    ids = [cloud.member.snapshot(server.id) for server in (first, second)]
    cloud.advance(150)
    assert [cloud.member.images()[each]["status"] for each in ids] == ["active", "queued"]
    cloud.advance(100)
    assert cloud.member.images()[ids[1]]["status"] == "active"

    cloud.hypervisor(first.host).hold("snapshot")
    stuck = cloud.member.snapshot(first.id)
    cloud.advance(200)
    assert (cloud.server(first.id).task, stuck in cloud.member.images()) == (None, False)
    cloud.member.act(first.id, "os-stop")
    assert cloud.settled(first.id).status == "SHUTOFF"


@on_sqlite
@pytest.mark.hosts(a="2c/2G")
def test_a_lease_keeps_its_times_and_cuts_a_snapshot_short(cloud):
    user, hypervisor = cloud.member, cloud.hypervisor(cloud.host("a"))
    batch = user.lease("1c/64M", start="best_effort", preemptible=True)
    (guest,) = batch["servers"]
    cloud.settled(guest)
    hypervisor.hold("snapshot")
    user.snapshot(guest)
    near = user.lease("2c/1G", start="+00:00:10", duration="01:00:00")
    cloud.await_lease(batch, state="suspended")
    assert user.images() == {}

    hypervisor.release()
    whole = saved(cloud, guest)
    assert (whole["status"], cloud.server(guest).status) == ("active", "SUSPENDED")

    hypervisor.hold("snapshot")
    user.snapshot(guest)
    assert cloud.violations() == []
    user.cancel(near)
    cloud.await_lease(batch, state="running")
    assert (cloud.settled(guest).status, list(user.images())) == ("ACTIVE", [whole["id"]])
