"""What must hold of moves. As in `checks`, each yields a message for each breach."""

from collections import defaultdict

from compute_agent.drivers import Guest
from hostler.ledger import claims, moves, servers
from hostler.ledger.session import Reader
from hostler.model.guests import Power
from hostler.model.moves import SUCCEEDED, MoveKind, MoveStatus
from hostler.model.server_groups import GroupPolicy
from hostler.model.servers import State
from tests.simulation.setting import CONFIRM_WINDOW, GROUPS

_NO_GUEST = Guest(Power.OFF)
_WITH_DISKS = (
    "host IS NOT NULL AND launched_at IS NOT NULL "
    "AND state NOT IN ('building', 'shelved_offloaded') "
    "AND coalesce(task, '') NOT IN ('deleting', 'withdrawing', 'abandoning', 'offloading') "
    "AND id NOT IN (SELECT server_id FROM events WHERE step IN ('deleting', 'withdrawing'))"
)


def moving(world):
    """The servers with an open move. Most commits change none, so they are seldom decoded."""
    rows = world.rows("SELECT id, task, generation, move FROM servers WHERE move IS NOT NULL")
    if rows != world.move_rows:
        found = servers.get_many(
            Reader(world.database.storage.connection), [row[0] for row in rows]
        )
        world.move_rows, world.moving = rows, dict(sorted(found.items()))
    return world.moving


def the_only_copy_is_kept(world):
    """It is on the server's host, or a live migration has just taken it to the destination."""
    pools = world.disks.pools
    for server_id, host in world.rows(f"SELECT id, host FROM servers WHERE {_WITH_DISKS}"):
        move = (server := moving(world).get(server_id)) and server.move
        live = move and move.request.kind is MoveKind.LIVE and move.destination
        ends = [world.hypervisors[each] for each in (host, live or host)]
        if not any(server_id in end.domains and server_id in pools[end.pool] for end in ends):
            yield f"{server_id} has lost its guest or its disk on {host}"


def no_guest_runs_twice(world):
    running = {}
    for host, hypervisor in world.hypervisors.items():
        for server_id, guest in hypervisor.domains.items():
            if guest.power is Power.RUNNING and running.setdefault(server_id, host) != host:
                yield f"{server_id} runs on {running[server_id]} and on {host}"


def claims_are_on_the_ends(world):
    for server_id, host in world.rows(
        "SELECT id, claims.host FROM claims JOIN servers ON id = server_id "
        "WHERE claims.host IS NOT servers.host"
    ):
        move = (server := moving(world).get(server_id)) and server.move
        if not move or host not in (move.source, move.destination):
            yield f"{server_id} has a claim on {host}, and no move from or to it"


def guests_fit_their_claims(world):
    for server_id, host, memory_mb in world.rows("SELECT server_id, host, memory_mb FROM claims"):
        hypervisor = world.hypervisors[host]
        guest, spec = hypervisor.domains.get(server_id), hypervisor.specs.get(server_id)
        if guest and guest.power is Power.RUNNING and not spec.fit and spec.memory_mb > memory_mb:
            yield f"{server_id} runs with {spec.memory_mb} MiB on {host}, and claims {memory_mb}"


def pins_and_pages_are_claimed(world):
    """Those of each guest that runs, and those that a revert on the same host would give back."""
    for host, hypervisor in world.hypervisors.items():
        needed = [
            (server_id, spec.fit)
            for server_id, spec in hypervisor.specs.items()
            if spec.fit and hypervisor.domains.get(server_id, _NO_GUEST).power is Power.RUNNING
        ] + [
            (server.id, server.move.old_claim.fit)
            for server in moving(world).values()
            if server.move.ends == (host, host) and server.move.old_claim.fit
        ]
        db = Reader(world.database.storage.connection)
        held = claims.of_servers(db, [server_id for server_id, _ in needed]) if needed else []
        claimed = {c.server_id: c.fit.parts if c.fit else () for c in held if c.host == host}
        for server_id, fit in needed:
            if fit not in claimed.get(server_id, [fit]):  # one that was evacuated has no claim
                yield f"{server_id} needs {fit} on {host}, and claims {claimed[server_id]}"


def groups_hold(world):
    """A server that moves counts on both ends, and an affinity group always has a common host."""
    _excuse(world)
    places = defaultdict(lambda: defaultdict(set))
    for group_id, server_id, host in world.rows(
        "SELECT group_id, id, claims.host FROM claims JOIN servers ON id = server_id "
        "WHERE group_id IS NOT NULL AND coalesce(task, '') != 'deleting' ORDER BY id"
    ):
        by_rack = group_id == "racks-apart"
        places[group_id][server_id].add(
            world.hypervisors[host].inventory().rack if by_rack else host
        )
    for group in GROUPS:
        if len(members := list(places[group.id].values())) < 2 or not group.policy.hard:
            continue
        if group.policy is GroupPolicy.AFFINITY:
            holds = group.id in world.excused or set.intersection(*members)
        else:
            holds = sum(map(len, members)) == len(set.union(*members))
        if not holds:
            yield f"the {group.policy} group {group.id} has members in {list(map(sorted, members))}"


def _excuse(world):
    for server in moving(world).values():
        move = server.move
        if server.group_id == "together":
            lost = {name for (name,) in world.rows("SELECT name FROM hosts WHERE forced_down")}
            if lost.intersection(move.ends) or (move.returning and (move.fault or move.failures)):
                world.excused.add(server.group_id)


def confirms_keep_their_window(world):
    """One that nobody asked for comes no sooner than that after the guest's arrival."""
    for server_id, waited in world.rows(
        "SELECT own.server_id, own.started_at - max(step.finished_at) FROM events AS own "
        "JOIN events AS step ON step.server_id = own.server_id AND step.step = 'arriving' "
        "AND step.finished_at <= own.started_at "
        "WHERE own.action = 'confirmResize' AND own.user_id IS NULL GROUP BY own.request_id"
    ):
        world.seen["confirmed by the window"] += 1
        if waited < CONFIRM_WINDOW - 0.001:
            yield f"the move of {server_id} was confirmed unasked after {waited} s"


def forced_guests_run(world):
    """A server is paused only if someone asked for that after its last forced migration."""
    for (server_id,) in world.rows(
        "SELECT server_id FROM events JOIN servers ON servers.id = server_id "
        "WHERE power = 'paused' AND action IN ('pause', 'live_migration_force_complete') "
        "GROUP BY server_id HAVING max(started_at) > coalesce("
        "max(started_at) FILTER (WHERE action = 'pause'), 0)"
    ):
        yield f"{server_id} was left paused by a forced migration"


def moves_end(world):
    yield from (f"{id_} is still in a move" for id_ in moving(world))
    for uuid, status in world.rows("SELECT uuid, status FROM moves WHERE ended_at IS NULL"):
        yield f"the move {uuid} is still {status}"
    for (plan_id,) in world.rows("SELECT id FROM plans WHERE closed_at IS NULL"):
        yield f"the plan {plan_id} has not ended"


def nothing_else_is_held(world):
    """No stale guest, no draft, no migration and no disk but those of each server's host."""
    homes = dict(world.rows("SELECT id, host FROM servers WHERE host IS NOT NULL"))
    for host, hypervisor in world.hypervisors.items():
        stale = [id_ for id_ in hypervisor.domains if homes.get(id_) != host]
        for server_id in (*stale, *hypervisor.migrations):
            yield f"{host} still has a guest or a migration of {server_id}"
        for server_id in hypervisor.drafts:
            if homes.get(server_id) != host:
                yield f"{host} still has a draft of {server_id}"
    for pool, disks in world.disks.pools.items():
        for server_id in disks:
            if server_id not in homes or world.hypervisors[homes[server_id]].pool != pool:
                yield f"{pool} still has a disk of {server_id}"


def guests_are_as_shown(world):
    ids = [id_ for (id_,) in world.rows(f"SELECT id FROM servers WHERE {_WITH_DISKS}")]
    for server in servers.get_many(Reader(world.database.storage.connection), ids).values():
        if server.state not in (State.ACTIVE, State.STOPPED, State.PAUSED):
            continue
        hypervisor, flavor = world.hypervisors[server.host], server.spec.flavor
        spec = hypervisor.specs[server.id]
        if (spec.vcpus, spec.memory_mb) != (flavor.vcpus, flavor.memory_mb):
            yield f"{server.id} shows the flavor {flavor.id}, and its guest is {spec}"
        if world.disks.is_outdated(hypervisor.pool, server.id):
            yield f"{server.id} is left with an outdated disk on {hypervisor.pool}"


def moves_did_as_they_say(world):
    """So a move that failed has left its guest where it was, and with the flavor that it had."""
    db = Reader(world.database.storage.connection)
    found = servers.get_many(db, [id_ for (id_,) in world.rows("SELECT id FROM servers")])
    # A preempted lease's servers are built anew, wherever there is room, and so are shelved ones.
    withdrawn = world.rows(
        "SELECT server_id FROM events WHERE step IN ('withdrawing', 'offloading')"
    )
    for server_id, server in sorted(found.items()):
        if (server_id,) in withdrawn:
            continue
        place = None
        for move in sorted(moves.of_server(db, server_id), key=lambda move: move.id):
            world.seen[f"{move.request.kind} ended {move.status}"] += 1
            if move.status is MoveStatus.ERROR and not move.fault:
                yield f"the move {move.uuid} failed with no reason"
            if place and place != (move.source, move.old_spec.flavor) and not move.returning:
                yield f"the move {move.uuid} began from {move.source}, and not from {place}"
            went = move.status in SUCCEEDED
            place = (
                (move.destination, move.new_spec.flavor)
                if went
                else (move.source, move.old_spec.flavor)
            )
            if move.abandoned:  # a delete that fails may leave it on either end
                place = None
        if place and server.host and place != (server.host, server.spec.flavor):
            yield f"{server_id} is on {server.host}, and its moves left it at {place}"
