import pytest
from msgspec.structs import replace

from conductor.images import snapshots
from conductor.lifecycle import repairs
from hostler.ledger import change_log, hosts, images, server_groups
from hostler.ledger.images import files as image_files
from hostler.ledger.servers import config_drives, leftovers
from hostler.model.errors import Unavailable
from hostler.model.guests import Operation, Power
from hostler.model.images import FileState, ImageStatus
from hostler.model.servers import Rescue, State, Task
from tests.support import values
from tests.support.manual import (
    MEMBER,
    add_group,
    create_servers,
    get_host,
    get_server,
    place_server,
    quota_usage,
    reconciler,
)
from tests.unit.conductor.repair.steps import (
    LAN,
    advice_after_repair,
    audit_codes,
    back_up,
    boot,
    build_guest,
    delete_server,
    power_off,
    repair_actions,
    report_guests,
    restore_backup,
    run_repair,
)


@pytest.mark.parametrize("rescued", [True, False])
def test_a_rescue_that_began_or_ended_after_a_backup_is_found_again(cloud, rescued):
    server, rescue = boot(cloud, "a"), Rescue(image=values.IMAGE, certain=True)
    if not rescued:
        cloud.ledger.write(
            lambda tx: repairs.record_rescue(tx, server, rescue, Power.RUNNING, MEMBER)
        )
    back_up(cloud)
    build_guest(cloud, replace(server, rescue=rescue if rescued else None))
    restore_backup(cloud)
    report_guests(cloud)
    assert "record-rescue" in repair_actions(cloud)
    assert get_server(cloud, server).state == ("rescued" if rescued else "active")


def test_what_happened_after_a_backup_is_found_again(any_cloud):
    cloud = any_cloud
    stopped, deleted, rebuilt = (boot(cloud, "a") for _ in range(3))
    back_up(cloud)
    power_off(cloud, stopped)
    delete_server(cloud, deleted)
    other_image = replace(values.IMAGE, id=values.new_id())
    build_guest(cloud, replace(rebuilt, spec=replace(rebuilt.spec, image=other_image)))
    later = boot(cloud, "b", group_id=add_group(cloud, "anti-affinity"), name="later")
    revision = cloud.read(change_log.revision)
    restore_backup(cloud)

    assert cloud.read(change_log.since, revision, cloud.read(change_log.revision)) is None
    assert cloud.endpoint.heartbeat("agent-a", "").register_again
    assert get_host(cloud, "b").disabled
    report_guests(cloud)
    assert audit_codes(cloud) == {"guest-missing", "guest-unknown", "host-on-hold"}
    assert sorted(repair_actions(cloud)) == [
        *("adopt-server", "end-hold", "end-hold", "end-hold", "mark-deleted", "record-rebuild")
    ]
    assert [get_server(cloud, each).state for each in (stopped, deleted)] == ["stopped", "deleted"]
    assert get_server(cloud, rebuilt).spec.image == other_image
    adopted = get_server(cloud, later)
    for field in ("name", "project_id", "user_id", "spec", "nics", "group_id", "host", "state"):
        assert getattr(adopted, field) == getattr(later, field)
    assert (
        cloud.read(server_groups.get_many, [later.group_id])[later.group_id].policy
        == "anti-affinity"
    )
    assert (
        cloud.read(config_drives.get_many, [adopted.seed_id])[adopted.seed_id].public_key == "ssh-x"
    )
    assert not get_host(cloud, "b").disabled

    cloud.agents.guests["d"] = {}
    report_guests(cloud, "d")  # PostgreSQL must count on from the restored ids
    boot(cloud, "d")
    assert audit_codes(cloud) == set()


def test_no_task_of_the_backup_is_sent_again(cloud):
    (unplaced,), spawning, never_built = (
        create_servers(cloud),
        place_server(cloud, "a"),
        place_server(cloud, "a"),
    )
    busy = [boot(cloud, "b") for _ in range(3)]
    for server, operation in zip(
        busy, (Operation.DESTROY, Operation.REBUILD, Operation.STOP), strict=True
    ):
        cloud.operations.servers.act(MEMBER, server.id, operation)
    back_up(cloud)
    build_guest(cloud, replace(unplaced, host="c"))
    build_guest(cloud, replace(spawning, host="c"))  # its second attempt
    restore_backup(cloud)
    report_guests(cloud)
    cloud.now += 10_000
    reconciler(cloud).drive_stalled()
    assert cloud.driven == []

    assert "build-stranded" in audit_codes(cloud)
    repair_actions(cloud)
    found = [get_server(cloud, each) for each in (unplaced, spawning, never_built, *busy)]
    assert [(each.state, each.host) for each in found] == [
        *[(State.ACTIVE, "c")] * 2,
        (State.ERROR, None),
        *[(State.ACTIVE, "b")] * 3,
    ]
    assert quota_usage(cloud).instances == 5


def test_only_a_deleted_servers_leftover_leaps_past_newer_commands(cloud):
    deleted, given_up = boot(cloud, "a"), place_server(cloud, "a", networks=(LAN,))
    cloud.operations.hosts.set_forced_down("a", True)
    cloud.operations.servers.act(MEMBER, deleted.id, Operation.DESTROY)
    before = {c.server_id: c.generation for c in cloud.read(leftovers.on_hosts, ["a"])}
    back_up(cloud)
    restore_backup(cloud)
    cloud.operations.hosts.set_forced_down("a", False)
    leapt = {c.server_id: c.generation > before[c.server_id] for c in cloud.sent}
    assert leapt == {deleted.id: True, given_up.id: False}


def test_no_address_is_given_until_the_repair(cloud):
    back_up(cloud)
    later = boot(cloud, "a")
    restore_backup(cloud)
    report_guests(cloud)
    with pytest.raises(Unavailable, match="audit --repair"):
        create_servers(cloud, networks=(LAN,))
    repair_actions(cloud)
    assert boot(cloud, "a").nics[0].addresses != later.nics[0].addresses


def test_each_restore_leaps_past_the_generations_of_the_last(cloud):
    server = boot(cloud, "a")
    back_up(cloud)
    seen = []
    for _ in range(2):
        restore_backup(cloud)
        cloud.now -= 120  # even if the clock has gone back
        seen.append(get_server(cloud, server).generation)
        cloud.operations.servers.act(MEMBER, server.id, Operation.STOP)
        assert get_server(cloud, server).task is Task.STOPPING
        seen.append(get_server(cloud, server).generation)
    assert seen == sorted(set(seen))


@pytest.mark.parametrize("forced_down", [False, True])
def test_no_host_leaves_its_hold_while_another_may_hide_addresses(cloud, forced_down):
    cloud.ledger.write(lambda tx: hosts.set_disabled(tx, "b", True, "fans"))
    back_up(cloud)
    restore_backup(cloud)
    report_guests(cloud, "a", "b")
    assert "since the restore: c." in run_repair(cloud).violations[0].advice
    assert get_host(cloud, "a").disabled
    cloud.operations.hosts.set_forced_down("c", True) if forced_down else report_guests(cloud, "c")
    repair_actions(cloud)
    assert (get_host(cloud, "a").disabled, get_host(cloud, "b").disabled_reason) == (False, "fans")


def test_a_host_that_joined_after_the_backup_is_held_too(cloud):
    back_up(cloud)
    cloud.agents.guests["d"] = {}
    report_guests(cloud, "d")
    later = boot(cloud, "d")
    restore_backup(cloud)
    report_guests(cloud)
    assert get_host(cloud, "d").disabled
    repair_actions(cloud)
    assert (get_server(cloud, later).host, get_host(cloud, "d").disabled) == ("d", False)


def test_a_guest_that_came_after_the_registration_keeps_its_host_on_hold(cloud):
    back_up(cloud)
    boot(cloud, "a")
    late, cloud.agents.guests["a"] = cloud.agents.guests["a"], {}
    restore_backup(cloud)
    report_guests(cloud)
    cloud.agents.guests["a"] = late
    assert "yet to report" in advice_after_repair(cloud)["host-on-hold"]
    assert cloud.endpoint.heartbeat("agent-a", "").hosts_to_register == ("a",)
    report_guests(cloud, "a")
    assert repair_actions(cloud) == ["adopt-server", "end-hold"]


def test_a_sweep_spares_an_upload_that_ended_after_the_backup(cloud):
    image = replace(values.IMAGE, id=values.new_id(), status=ImageStatus.SAVING)
    with cloud.ledger.transaction() as tx:
        images.add(tx, image)
        image_files.begin(tx, "file", image.id, 1)
    back_up(cloud)
    restore_backup(cloud)
    assert [cloud.read(image_files.in_state, state) for state in FileState] == [[]] * 4
    assert cloud.read(images.get_many, [image.id])[image.id].status is ImageStatus.QUEUED


def test_a_pause_or_an_unpause_after_a_backup_is_found_again(cloud):
    def change(server, power):
        guests = cloud.agents.guests["a"]
        guests[server.id] = replace(guests[server.id], power=power)
        report_guests(cloud)

    stays, pauses, goes_on = (boot(cloud, "a") for _ in range(3))
    change(stays, Power.PAUSED)
    change(goes_on, Power.PAUSED)
    back_up(cloud)
    change(pauses, Power.PAUSED)
    change(goes_on, Power.RUNNING)
    adopted = boot(cloud, "a")
    change(adopted, Power.PAUSED)
    restore_backup(cloud)
    report_guests(cloud)

    assert set(repair_actions(cloud)) == {"adopt-server", "end-hold"}
    states = [get_server(cloud, each).state for each in (stays, pauses, goes_on, adopted)]
    assert states == ["paused", "paused", "active", "paused"]


def test_a_snapshot_that_was_under_way_leaves_no_image(any_cloud):
    cloud = any_cloud
    server = boot(cloud, "a")
    image = snapshots.image_of(cloud.conf, server, image_id="new", name="", user_id="", now=0)
    cloud.operations.snapshots.begin(MEMBER, server, image, None)
    assert audit_codes(cloud) == set()
    back_up(cloud)
    restore_backup(cloud)
    assert cloud.read(images.get_many, ["new"]) == {}
    assert get_server(cloud, server).snapshot is None

    cloud.ledger.write(lambda tx: images.add(tx, replace(image, id="stray")))
    report_guests(cloud)
    assert advice_after_repair(cloud) == {
        "snapshot-stranded": "Delete the image, and take the snapshot again."
    }
    cloud.operations.delete_image("stray")
    assert audit_codes(cloud) == set()
