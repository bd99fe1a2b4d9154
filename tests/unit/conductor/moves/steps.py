"""Moves on a manual cloud, taken one step at a time. The invariants are checked after each."""

from msgspec.structs import astuple, replace

from conductor.audit.report import audit
from conductor.servers.commands import CommandBuilder
from hostler.ledger import claims, flavors, images, moves, servers
from hostler.ledger.servers import leftovers
from hostler.model.allocations import Amounts
from hostler.model.guests import Operation, Power
from hostler.model.moves import MoveKind, MoveRequest
from hostler.model.quotas import Usage
from hostler.model.servers import State, Task
from tests.support import values
from tests.support.manual import (
    MEMBER,
    get_server,
    place_server,
    quota_usage,
    reconciler,
)
from tests.unit.conductor.leases.steps import servers_of, start_lease, submit_lease
from tests.unit.conductor.moves.agents import FakeAgents

COLD, RESIZE, LIVE, EVACUATION = MoveKind
SMALL, WIDE, TALL = values.flavor(), values.flavor(2, 512), values.flavor(1, 2048)
NAMES = "abc"
_DESTROYING = (Task.DELETING, Task.REQUEUEING, Task.ABANDONING)


def cloud_for_moves(make_cloud, ledger=None, **options):
    """It has a scheduler and fake agents. Servers are named by their ids."""
    same_host = {"allow_resize_to_same_host": True}
    cloud = make_cloud(ledger, now=1000.0, schedulers=1, DEFAULT=same_host, **options)
    cloud.agents, cloud.server_ids = FakeAgents(NAMES), []
    cloud.tolerated = set()  # of what an audit finds
    with cloud.ledger.transaction() as tx:
        images.add(tx, values.IMAGE)
        for flavor in SMALL, WIDE, TALL:
            flavors.add(tx, flavor)
    for host in NAMES:
        register_with_guests(cloud, host)
    return cloud


def boot(cloud, host="a", **fields):
    cloud.server_ids.append(id_ := place_server(cloud, host, **fields).id)
    run_all(cloud, id_)
    cloud.agents.done.clear()
    return id_


def boot_leased(cloud, count=1):
    lease_id = start_lease(cloud, submit_lease(cloud, count))
    ids = [server.id for server in servers_of(cloud, lease_id)]
    cloud.server_ids += ids
    run_all(cloud, *ids)
    return lease_id, *ids


def begin_move(cloud, id_, kind, **fields):
    """An evacuation's source is forced down first."""
    if kind is EVACUATION:
        force_down(cloud, get_server(cloud, id_).host)
    plain = {"host": "b", "flavor_id": WIDE.id if kind is RESIZE else None}
    cloud.operations.moves.begin(MEMBER, id_, MoveRequest(kind=kind, **(plain | fields)))
    return id_


def begin_group_move(cloud, ids, kind, **fields):
    request = MoveRequest(kind=kind, group_move=values.new_id(), auto_confirm=True, **fields)
    cloud.ledger.write(
        lambda tx: cloud.operations.moves.begin_in(tx, MEMBER, dict.fromkeys(ids, request))
    )


def request_action(cloud, id_, operation):
    cloud.operations.servers.act(MEMBER, id_, operation)


def abort(cloud, id_):
    cloud.operations.moves.abort(MEMBER, id_, last_move(cloud, id_).uuid)


def last_move(cloud, id_):
    return cloud.read(moves.of_server, id_)[-1]


def next_command(cloud, id_):
    return next(
        iter(cloud.read(CommandBuilder(cloud.conf).compose, [get_server(cloud, id_)])), None
    )


def perform(cloud, id_, fail=False):
    """The host does its part, and the conductor has yet to hear of it."""
    command = next_command(cloud, id_)
    if command is None or command.host in cloud.agents.down:
        return None
    cloud.agents.done.append(f"{command.operation} {command.host}")
    return cloud.agents.perform(command, fail)


def take_step(cloud, id_, fail=False, **said):
    """False if it waits for something else. `said` overrides what the host answers."""
    if get_server(cloud, id_).task is Task.MOVE_SCHEDULING:
        cloud.placer.place([[id_]])
    elif result := perform(cloud, id_, fail):
        cloud.endpoint.report_result(replace(result, **said))
    else:
        return False
    check_invariants(cloud)
    return True


def run_to(cloud, id_, task):
    """It confirms or reverts, if the task lies beyond that."""
    while (server := get_server(cloud, id_)).task is not task:
        if server.task is None:
            reverts = task in (Task.HALTING, Task.RESTORING)
            (cloud.operations.moves.revert if reverts else cloud.operations.moves.confirm)(
                MEMBER, id_
            )
        else:
            assert take_step(cloud, id_)
    cloud.agents.done.clear()
    return id_


def run_all(cloud, *ids):
    """Until none can go on. Returns the commands since the last `run_to`."""
    for _ in range(50):
        if not sum(take_step(cloud, id_) for id_ in ids):
            return ", ".join(cloud.agents.done)
    raise AssertionError(f"It never ends: {cloud.agents.done[-10:]}")


def time_passes(cloud, seconds):
    cloud.now += seconds
    reconciler(cloud).drive_stalled()


def register_with_guests(cloud, host):
    shown = [cloud.agents.power_report(host, id_) for id_ in cloud.agents.copies[host]]
    guests = tuple(each for each in shown if each.power)
    boot_id, inventory = (
        str(cloud.agents.boots[host]),
        values.inventory(storage=cloud.agents.storage),
    )
    return cloud.endpoint.register(
        values.registration(host, f"agent-{host}", inventory, guests, boot_id=boot_id)
    )


def reboot_host(cloud, host):
    cloud.agents.cut_power(host)
    cloud.agents.cut.discard(host)
    cloud.agents.boots[host] += 1
    return register_with_guests(cloud, host)


def force_down(cloud, host):
    cloud.agents.cut_power(host)
    cloud.agents.down.add(host)
    cloud.operations.hosts.set_forced_down(host, True)
    check_invariants(cloud)


def bring_back(cloud, host, fail=False):
    cloud.operations.hosts.set_forced_down(host, False)
    cloud.agents.down.discard(host)
    reboot_host(cloud, host)
    clear_leftovers(cloud, fail)


def get_leftovers(cloud):
    return cloud.read(leftovers.on_hosts, NAMES)


def clear_leftovers(cloud, fail=False):
    for command in get_leftovers(cloud):
        if command.host not in cloud.agents.down:
            result = cloud.agents.perform(command, fail)
            assert result, "the host would ignore this command for ever"
            cloud.endpoint.report_result(result)
    check_invariants(cloud)


def shut_down_inside(cloud, id_, host):
    cloud.agents.copies[host][id_].power = Power.OFF
    cloud.endpoint.report_power(host, cloud.agents.power_report(host, id_))


def claims_of(cloud, id_):
    return {claim.host: claim.amounts for claim in cloud.read(claims.of_servers, [id_])}


def end_of_move(cloud, id_):
    """How its last move ended, and where and how that left it."""
    server = get_server(cloud, id_)
    assert (server.task, server.move) == (None, None)
    return last_move(cloud, id_).status, server.host, server.state


def check_invariants(cloud):
    """What must hold between any two steps."""
    with cloud.ledger.read() as db:
        found = servers.get_many(db, cloud.server_ids).values()
        held = claims.of_servers(db, cloud.server_ids)
        owed = {(c.server_id, c.host) for c in leftovers.on_hosts(db, NAMES)}
    charged = Usage()
    for server in found:
        claimed = {claim.host: claim.amounts for claim in held if claim.server_id == server.id}
        assert claimed == _due(server)
        _check_copies(cloud, server, claimed, owed)
        if left := server.unrestored:
            assert (server.state, server.host) == (State.ERROR, left.source)
        if move := server.move:
            charged = charged.plus(_larger(move.old_spec.flavor, move.new_spec.flavor), 1)
        elif server.holds_quota:
            charged = charged.plus(server.spec.flavor, 1)
    assert quota_usage(cloud) == charged
    assert set(audit_codes(cloud)) <= cloud.tolerated | (
        {"server-stranded"} if cloud.agents.down else set()
    )


def audit_codes(cloud):
    return [each.code for each in audit(cloud.ledger, cloud.conf, 1e9).violations]


def _check_copies(cloud, server, claimed, owed):
    copies = cloud.agents.of(server.id)
    assert sum(copy.power is Power.RUNNING for copy in copies.values()) <= 1
    assert all(host in claimed or (server.id, host) in owed for host in copies)
    if server.launched_at and server.host and server.task not in _DESTROYING:
        given_up = server.state is State.ERROR and not copies
        assert given_up or any(copies[host].whole for host in claimed if host in copies)


def check_at_rest(cloud):
    """Once every host is back, each server has one guest, as the ledger describes it."""
    for host in sorted(cloud.agents.down):
        bring_back(cloud, host)
    clear_leftovers(cloud)
    run_all(cloud, *cloud.server_ids)
    assert get_leftovers(cloud) == []
    for id_ in cloud.server_ids:
        server, copies = get_server(cloud, id_), cloud.agents.of(id_)
        assert (server.task, server.move) == (None, None)
        assert set(copies) == {server.host} - {None}
        if server.host:
            assert copies[server.host].power == server.power
        if server.state in (State.ACTIVE, State.STOPPED):
            assert copies[server.host].vcpus == server.spec.flavor.vcpus
    return audit_codes(cloud)


def _larger(one, other):
    return values.flavor(max(one.vcpus, other.vcpus), max(one.memory_mb, other.memory_mb))


def _due(server):
    move = server.move
    if server.state is State.SUSPENDED:
        return {server.host: Amounts(disk_mb=server.spec.flavor.amounts.disk_mb)}
    if move is None or move.destination is None or _has_let_go_of_its_source(server):
        return {server.host: server.spec.flavor.amounts} if server.host else {}
    old, new = move.old_spec.flavor.amounts, move.new_spec.flavor.amounts
    if move.source == move.destination:
        return {move.source: Amounts(*map(max, astuple(old), astuple(new)))}
    return {move.source: old, move.destination: new}


def _has_let_go_of_its_source(server):
    return server.task is Task.COMMITTING and server.move.source != server.move.destination


def delete(cloud, id_):
    request_action(cloud, id_, Operation.DESTROY)
    return run_all(cloud, id_)
