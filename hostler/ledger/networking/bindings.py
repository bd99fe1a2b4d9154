"""Where ports are bound. That of a server's port follows from the server's row and its move."""

from collections.abc import Collection

import sqlalchemy as sa

from hostler.ledger.engine import bulk
from hostler.ledger.networking import resources
from hostler.ledger.records import among, rows_for
from hostler.ledger.schema import claims, moves, servers
from hostler.ledger.schema.networking import ports
from hostler.ledger.session import Condition, Reader, Transaction
from hostler.model.guests import PAUSES, Power
from hostler.model.moves import MoveKind
from hostler.model.networking.nics import nic_of
from hostler.model.networking.ports import ROUTER_GATEWAY, ROUTER_INTERFACE, Binding, Port
from hostler.model.servers import Task

_OF_ROUTERS = (ROUTER_GATEWAY, ROUTER_INTERFACE)

_WITH_MOVES = servers.outerjoin(
    moves, (moves.c.server_id == servers.c.id) & moves.c.ended_at.is_(None)
)
_LIVE = moves.c.kind == MoveKind.LIVE
# A cold move starts a guest on a host before that is its server's, and it needs its ports to start.
_HOST = sa.case(
    (~_LIVE & (servers.c.task == Task.ARRIVING), moves.c.destination),
    (~_LIVE & (servers.c.task == Task.RESTORING), moves.c.source),
    else_=servers.c.host,
)
_MIGRATING_TO = sa.case(
    (
        _LIVE & (servers.c.host == moves.c.source) & (servers.c.task != Task.DISCARDING),
        moves.c.destination,
    )
)
_IN_MEMORY = servers.c.host.is_not(None) & sa.or_(
    *(servers.c.power == power for power in (Power.RUNNING, *sorted(PAUSES)))
)
_ATTACHING = sa.case((servers.c.task == Task.ATTACHING, servers.c.plugged_port_id), else_="")
_OF_SERVERS = (
    sa.select(servers.c.id, _HOST, _MIGRATING_TO, sa.case((_IN_MEMORY, 1), else_=0), _ATTACHING)
    .select_from(_WITH_MOVES)
    .where(among(servers.c.id))
)
_PORT_IDS = sa.select(ports.c.id).where(among(ports.c.server_id))
NICS = sa.select(servers.c.id, servers.c.nics).where(among(servers.c.id))


def of(db: Reader, some: Collection[Port]) -> dict[str, Binding]:
    """By the id of each port, in one statement."""
    rows = rows_for(db, _OF_SERVERS, {port.server_id for port in some if port.server_id})
    by_server = {id_: rest for id_, *rest in rows}
    found = {}
    for port in some:
        unplugged = port.host, None, port.device_owner in _OF_ROUTERS, ""
        host, migrating_to, up, attaching = by_server.get(port.server_id, unplugged)
        active = bool(up) and port.admin_state_up and port.id != attaching
        found[port.id] = Binding(host, migrating_to, active)
    return found


def on_hosts(names: Collection[str]) -> Condition:
    """For a search of ports by `Binding.host`."""
    claimants = sa.select(claims.c.server_id).where(claims.c.host.in_(names))
    there = (
        sa.select(servers.c.id)
        .select_from(_WITH_MOVES)
        .where(servers.c.id.in_(claimants), _HOST.in_(names))
    )
    return ports.c.server_id.in_(there) | (ports.c.server_id.is_(None) & ports.c.host.in_(names))


def is_active() -> Condition:
    """For a search of ports by `Binding.active`. It may be negated."""
    running = sa.exists().where(
        servers.c.id == ports.c.server_id, _IN_MEMORY, ports.c.id != _ATTACHING
    )
    return ports.c.admin_state_up & (running | ports.c.device_owner.in_(_OF_ROUTERS))


def touch(tx: Transaction, server_ids: Collection[str]) -> None:
    """Note that the ports of these servers may be bound elsewhere now."""
    tx.touch_networking(Port.kind, (id_ for (id_,) in rows_for(tx, _PORT_IDS, server_ids)))


def refresh_nics(tx: Transaction, changed: Collection[Port]) -> None:
    """Bring servers' copies of these ports up to date."""
    by_id = {port.id: port for port in changed if port.server_id}
    subnet_ids = {fixed.subnet_id for port in by_id.values() for fixed in port.fixed_ips}
    subnets, rows = resources.subnets.get_many(tx, subnet_ids), []
    for server_id, stored in rows_for(tx, NICS, {port.server_id for port in by_id.values()}):
        nics = tuple(nic_of(by_id[n.port_id], subnets) if n.port_id in by_id else n for n in stored)
        if nics != stored:
            rows.append({"id": server_id, "nics": nics, "updated_at": tx.now})
    bulk.update(tx, servers, "id", rows)
