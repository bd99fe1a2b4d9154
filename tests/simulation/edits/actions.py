"""What operators change under leases that wait: aggregates, zones, images and projects.

Each edit is undone after a while, so that whatever waited for it can start.
"""

from contextlib import contextmanager

from msgspec.structs import replace

from conductor import aggregates
from hostler.ledger import aggregates as aggregate_rows
from hostler.ledger import identity, images
from hostler.model.images import ImageStatus
from hostler.model.leases import LeaseKind, Terms
from tests.simulation import actions
from tests.simulation.edits import checks
from tests.simulation.leases import actions as lease_actions
from tests.simulation.setting import DOOMED_IMAGE, FLAVORS, GOLD, IMAGES, LARGE, PROJECTS
from tests.support.virtual.kernel import Violation

_EAST = {"availability_zone": "east"}
_GOLD = {"tier": "gold"}
# Each keeps its hosts from every lease here.
_ISOLATIONS = [
    {"filter_tenant_id": "somebody-else"},
    {"instance_type": "some-other-flavor"},
    {"trait:CUSTOM_SPECIAL": "required"},
]
_PATIENCE_SECONDS = 120


def leave_the_zone(world):
    """Only an empty host may, so this has its best chance as a run opens."""
    with _alone(world, "east") as mine:
        if mine:
            for host in ("host-1", "host-3"):
                _join(world, "east", _EAST, host)
            with _reservation(world, availability_zone="east") as host:
                if host:
                    _leave(world, "east", host)


def lose_a_label(world):
    with _alone(world, "gold") as mine:
        if mine:
            for host in world.hypervisors:
                _join(world, "gold", _GOLD, host)
            with _reservation(world, GOLD) as host:
                if host:
                    _leave(world, "gold", host)


def isolate_a_booked_host(world):
    """Its booking may be a reservation's, or that of the head of the queue."""
    metadata = world.random.choice(_ISOLATIONS)
    with _alone(world, name := next(iter(metadata))) as mine:
        if mine:
            with _reservation(world) as host:
                booked = [each for (each,) in world.rows("SELECT host FROM bookings ORDER BY 1")]
                host = world.random.choice([*booked, host or "host-1"])
                _join(world, name, metadata, host)
            _leave(world, name, host)


def deactivate_the_image(world):
    def set_status(status):
        return lambda tx: images.save(tx, replace(IMAGES[0], status=status))

    _block(world, IMAGES[0].id, set_status(ImageStatus.DEACTIVATED), set_status(ImageStatus.ACTIVE))


def disable_a_project(world):
    project = world.random.choice(PROJECTS)

    def set_enabled(enabled):
        return lambda tx: identity.save_project(tx, replace(project, enabled=enabled))

    _block(world, project.id, set_enabled(False), set_enabled(True))


def delete_an_image(world):
    """Its lease waits for it, or is preempted and would need it again."""
    with _alone(world, DOOMED_IMAGE.id) as mine:
        if mine:
            terms = Terms(kind=LeaseKind.BEST_EFFORT, duration=20, preemptible=True)
            lease_actions.submit(world, terms, LARGE, 2, image_id=DOOMED_IMAGE.id)
            world.sleep(0, 4)
            world.insist(
                "delete-image", lambda operations: operations.delete_image(DOOMED_IMAGE.id)
            )


def _block(world, blocker_id, block, lift):
    with _alone(world, blocker_id) as mine:
        if mine:
            world.random.choice((lease_actions.reserve, lease_actions.queue, actions.create))(world)
            world.sleep(0, world.random.choice((0.1, 2)))
            _edit(world, f"block {blocker_id}", block)
            world.insist(
                f"call-off {blocker_id}",
                lambda operations: operations.servers.cancel_builds(blocker_id),
            )
            for message in checks.builds_were_called_off(world, blocker_id):
                raise Violation("builds were called off", message)
            world.sleep(2, 20)
            _edit(world, f"unblock {blocker_id}", lift)


@contextmanager
def _reservation(world, flavor=FLAVORS[0], **asked):
    """Gives a host that it has booked, if any. After the block, it must follow the edit.

    One that starts soon tries the check at its start. One that starts late must be judged before.
    """
    soon = world.kernel.chance(0.5)
    start = world.kernel.now + (world.random.uniform(1, 4) if soon else 1000)
    terms = Terms(kind=LeaseKind.RESERVATION, start=start, duration=world.random.uniform(3, 10))
    name = f"edited-{world.caller().request_id}"  # to find it, even if the answer is lost
    lease_actions.submit(world, terms, flavor, 1, name=name, **asked)
    ours = f"SELECT id FROM leases WHERE name = '{name}'"
    booked = world.await_rows(f"SELECT host FROM bookings WHERE lease_id IN ({ours})")
    yield booked[0][0] if booked else None
    deadline = world.kernel.now + _PATIENCE_SECONDS
    world.sleep(2, 6)
    while messages := list(checks.bookings_follow_edits(world)):
        if world.kernel.now > deadline:
            raise Violation("bookings follow edits", "; ".join(messages))
        world.sleep(2, 6)
    for (lease_id,) in [] if soon else world.rows(ours):
        caller = world.caller()
        world.insist(f"cancel {lease_id}", lambda w, c=caller, i=lease_id: w.leases.cancel(c, i))


@contextmanager
def _alone(world, subject):
    """Whether no other action is editing it."""
    mine = subject not in world.edited
    world.edited.add(subject)
    yield mine
    if mine:
        world.edited.remove(subject)


def _join(world, name, metadata, host):
    zone = world.conf.default_availability_zone

    def join(tx):
        found = aggregate_rows.by_name(tx, name) or aggregate_rows.add(tx, name, metadata)
        aggregates.add_host(tx, found, host, zone)

    _edit(world, f"add-host {host} to {name}", join)


def _leave(world, name, host):
    zone = world.conf.default_availability_zone

    def leave(tx):
        if found := aggregate_rows.by_name(tx, name):
            aggregates.remove_host(tx, found, host, zone)

    _edit(world, f"remove-host {host} from {name}", leave)


def _edit(world, label, write):
    """As the API does it, in a conductor's own transaction. It may be refused."""
    world.insist(label, lambda operations: operations.ledger.write(write))


# Each with how often it is chosen.
EDITS = {
    leave_the_zone: 0.5,
    lose_a_label: 1.5,
    isolate_a_booked_host: 2,
    deactivate_the_image: 1.5,
    disable_a_project: 1.5,
    delete_an_image: 1,
}
ACTIONS = lease_actions.ACTIONS | EDITS
OPENINGS = {leave_the_zone: 3, lease_actions.crowd_out: 3, lease_actions.queue: 1}
