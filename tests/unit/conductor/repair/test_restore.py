import pytest
from msgspec.structs import replace

from hostler.ledger import change_log, hosts, images, server_groups
from hostler.ledger.images import files as image_files
from hostler.ledger.servers import config_drives, leftovers
from hostler.model.errors import Unavailable
from hostler.model.guests import Operation
from hostler.model.images import FileState, ImageStatus
from hostler.model.servers import State, Task
from tests.support import values
from tests.support.conductors import MEMBER
from tests.unit.conductor.repair.world import LAN


def test_what_happened_after_a_backup_is_found_again(any_world):
    world = any_world
    stopped, deleted, rebuilt = (world.boot("a") for _ in range(3))
    world.back_up()
    world.power_off(stopped)
    world.delete(deleted)
    other_image = replace(values.IMAGE, id=values.new_id())
    world.build(replace(rebuilt, spec=replace(rebuilt.spec, image=other_image)))
    later = world.boot("b", group_id=world.group("anti-affinity"), name="later")
    revision = world.read(change_log.revision)
    world.restore()

    assert world.read(change_log.since, revision, world.read(change_log.revision)) is None
    assert world.endpoint.heartbeat("agent-a", "").register_again
    assert world.host("b").disabled
    world.report()
    assert world.codes() == {"guest-missing", "guest-unknown", "host-on-hold"}
    assert sorted(world.mended()) == [
        *("adopt-server", "end-hold", "end-hold", "end-hold", "mark-deleted", "record-rebuild")
    ]
    assert [world.server(each).state for each in (stopped, deleted)] == ["stopped", "deleted"]
    assert world.server(rebuilt).spec.image == other_image
    adopted = world.server(later)
    for field in ("name", "project_id", "user_id", "spec", "nics", "group_id", "host", "state"):
        assert getattr(adopted, field) == getattr(later, field)
    assert (
        world.read(server_groups.get_many, [later.group_id])[later.group_id].policy
        == "anti-affinity"
    )
    assert (
        world.read(config_drives.get_many, [adopted.seed_id])[adopted.seed_id].public_key == "ssh-x"
    )
    assert not world.host("b").disabled

    world.has["d"] = {}
    world.report("d")  # PostgreSQL must count on from the restored ids
    world.boot("d")
    assert world.codes() == set()


def test_no_task_of_the_backup_is_sent_again(world):
    (unplaced,), spawning, never_built = world.create(), world.place("a"), world.place("a")
    busy = [world.boot("b") for _ in range(3)]
    for server, verb in zip(
        busy, (Operation.DESTROY, Operation.REBUILD, Operation.STOP), strict=True
    ):
        world.operations.servers.act(MEMBER, server.id, verb)
    world.back_up()
    world.build(replace(unplaced, host="c"))
    world.build(replace(spawning, host="c"))  # its second attempt
    world.restore()
    world.report()
    world.now += 10_000
    world.reconciler.drive_stalled()
    assert world.driven == []

    assert "build-stranded" in world.codes()
    world.mended()
    found = [world.server(each) for each in (unplaced, spawning, never_built, *busy)]
    assert [(each.state, each.host) for each in found] == [
        *[(State.ACTIVE, "c")] * 2,
        (State.ERROR, None),
        *[(State.ACTIVE, "b")] * 3,
    ]
    assert world.usage().instances == 5


def test_only_a_deleted_servers_leftover_leaps_past_newer_commands(world):
    deleted, given_up = world.boot("a"), world.place("a", networks=(LAN,))
    world.operations.hosts.set_forced_down("a", True)
    world.operations.servers.act(MEMBER, deleted.id, Operation.DESTROY)
    before = {c.server_id: c.generation for c in world.read(leftovers.on_hosts, ["a"])}
    world.back_up()
    world.restore()
    world.operations.hosts.set_forced_down("a", False)
    leapt = {c.server_id: c.generation > before[c.server_id] for c in world.sent}
    assert leapt == {deleted.id: True, given_up.id: False}


def test_no_address_is_given_until_the_repair(world):
    world.back_up()
    later = world.boot("a")
    world.restore()
    world.report()
    with pytest.raises(Unavailable, match="audit --repair"):
        world.create(networks=(LAN,))
    world.mended()
    assert world.boot("a").nics[0].addresses != later.nics[0].addresses


def test_each_restore_leaps_past_the_generations_of_the_last(world):
    server = world.boot("a")
    world.back_up()
    seen = []
    for _ in range(2):
        world.restore()
        world.now -= 120  # even if the clock has gone back
        seen.append(world.server(server).generation)
        world.operations.servers.act(MEMBER, server.id, Operation.STOP)
        assert world.server(server).task is Task.STOPPING
        seen.append(world.server(server).generation)
    assert seen == sorted(set(seen))


@pytest.mark.parametrize("forced_down", [False, True])
def test_no_host_leaves_its_hold_while_another_may_hide_addresses(world, forced_down):
    world.ledger.write(lambda tx: hosts.set_disabled(tx, "b", True, "fans"))
    world.back_up()
    world.restore()
    world.report("a", "b")
    assert "since the restore: c." in world.repair().violations[0].advice
    assert world.host("a").disabled
    world.operations.hosts.set_forced_down("c", True) if forced_down else world.report("c")
    world.mended()
    assert (world.host("a").disabled, world.host("b").disabled_reason) == (False, "fans")


def test_a_host_that_joined_after_the_backup_is_held_too(world):
    world.back_up()
    world.has["d"] = {}
    world.report("d")
    later = world.boot("d")
    world.restore()
    world.report()
    assert world.host("d").disabled
    world.mended()
    assert (world.server(later).host, world.host("d").disabled) == ("d", False)


def test_a_guest_that_came_after_the_registration_keeps_its_host_on_hold(world):
    world.back_up()
    world.boot("a")
    late, world.has["a"] = world.has["a"], {}
    world.restore()
    world.report()
    world.has["a"] = late
    assert "yet to report" in world.advice()["host-on-hold"]
    assert world.endpoint.heartbeat("agent-a", "").hosts_to_register == ("a",)
    world.report("a")
    assert world.mended() == ["adopt-server", "end-hold"]


def test_a_sweep_spares_an_upload_that_ended_after_the_backup(world):
    image = replace(values.IMAGE, id=values.new_id(), status=ImageStatus.SAVING)
    with world.ledger.transaction() as tx:
        images.add(tx, image)
        image_files.begin(tx, "file", image.id, 1)
    world.back_up()
    world.restore()
    assert [world.read(image_files.in_state, state) for state in FileState] == [[]] * 4
    assert world.read(images.get_many, [image.id])[image.id].status is ImageStatus.QUEUED
