"""What a scheduler reads to plan many moves: perhaps every server, and so little of each."""

from collections.abc import Collection

import sqlalchemy as sa
from msgspec import Struct

from hostler.ledger import hosts as host_rows
from hostler.ledger.engine.rows import among, rows_for
from hostler.ledger.schema import claims, hosts, leftovers, moves, plans, servers
from hostler.ledger.session import Reader
from hostler.model.guest_specs import Machine
from hostler.model.hosts import Host
from hostler.model.moves import SUCCEEDED
from hostler.model.plans import Goal
from hostler.model.servers import Spec, State, Task


class PlacedServer(Struct, frozen=True, gc=False):
    """A server, as one of the hosts on which it holds a claim sees it."""

    at: str
    id: str
    name: str
    project_id: str
    spec: Spec
    group_id: str | None
    lease_id: str | None
    state: State
    task: Task | None
    host: str | None  # not `at`, on the other end of a move
    machine: Machine | None


_TENANTS = (
    sa.select(claims.c.host.label("at"), *servers.c[*PlacedServer.__struct_fields__[1:]])
    .join_from(claims, servers, claims.c.server_id == servers.c.id)
    .where(among(claims.c.host))
)


def on_hosts(db: Reader, names: Collection[str]) -> list[PlacedServer]:
    return [PlacedServer(*row) for row in rows_for(db, _TENANTS, names)]


def hosts_after(db: Reader, last_id: int, most: int) -> list[Host]:
    query = host_rows.SELECT.where(hosts.c.id > last_id).order_by(hosts.c.id).limit(most)
    return host_rows.from_rows(db, db.execute(query).all())


def left_in_rebalances(db: Reader, goal: Goal) -> dict[str, set[str]]:
    """For each server, the hosts that plans with this goal have taken it from."""
    query = (
        sa.select(moves.c.server_id, moves.c.source)
        .join_from(plans, moves, moves.c.plan_id == plans.c.id)
        .where(plans.c.goal == goal, moves.c.status.in_(sorted(SUCCEEDED)))
    )
    found: dict[str, set[str]] = {}
    for server_id, host in db.execute(query):
        found.setdefault(server_id, set()).add(host)
    return found


def uncleared(db: Reader) -> dict[str, tuple[str, ...]]:
    """For each server, the hosts that have yet to remove an old copy of it."""
    found: dict[str, tuple[str, ...]] = {}
    for server_id, host in db.execute(sa.select(leftovers.c.server_id, leftovers.c.host)):
        found[server_id] = (*found.get(server_id, ()), host)
    return found
