"""What must hold while operators edit. As in `checks`, each yields a message for each breach."""

from conductor.audit import placement_rules
from hostler.ledger import audit
from hostler.ledger.session import Reader
from hostler.model.leases import LeaseState


def claims_obey_the_rules(world):
    """Each is judged in the commit that makes it: a later edit does not move a server."""
    before = world.claimed
    world.claimed = set(world.rows("SELECT server_id, host FROM claims"))
    if new := sorted(world.claimed - before):
        rows = _rows(world)
        rules = placement_rules.Rules(rows.hosts, world.conf)
        for server_id, host in new:
            server = rows.servers[server_id]
            for objection in rules.objections(rows.hosts[host], server.spec, server.project_id):
                yield f"{server_id} starts on {host}, yet {objection}"


def no_blocked_lease_starts(world):
    before = world.lease_states
    world.lease_states = {lease.id: lease.state for lease in world.leases.values()}
    for lease in world.leases.values():
        if lease.state is not LeaseState.RUNNING or before.get(lease.id) is lease.state:
            continue
        if world.rows("SELECT 1 FROM projects WHERE id = ? AND NOT enabled", lease.project_id):
            yield f"{lease.id} starts, and its project is disabled"
        for server_id, status in world.rows(
            "SELECT servers.id, status FROM servers, images WHERE lease_id = ? "
            "AND task = 'spawning' AND images.id = json_extract(spec, '$.image.id') "
            "AND status != 'active'",
            lease.id,
        ):
            yield f"{server_id} starts with its lease, from an image that is {status}"


def builds_were_called_off(world, blocker_id):
    for server_id, task in world.rows(
        "SELECT id, task FROM servers WHERE task IN ('scheduling', 'spawning') "
        "AND ? IN (project_id, json_extract(spec, '$.image.id'))",
        blocker_id,
    ):
        yield f"{server_id} is still {task}, though {blocker_id} blocks it"


def bookings_follow_edits(world):
    yield from (each.message for each in placement_rules.check(_rows(world), world.conf))


def _rows(world):
    return audit.read(Reader(world.database.storage.connection))
