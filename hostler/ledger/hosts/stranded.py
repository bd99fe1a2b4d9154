"""Counts the servers on hosts that are down."""

from typing import NamedTuple

import sqlalchemy as sa

from hostler.ledger.schema import claims, hosts, servers
from hostler.ledger.session import Reader
from hostler.model.servers import STRANDED_TASKS


class DownHost(NamedTuple):
    forced_down: bool
    servers: int
    stranded: int  # those that are not being evacuated


IS_LEAVING = servers.c.task.is_not(None) & servers.c.task.not_in([t for t in STRANDED_TASKS if t])
_LEAVING = sa.func.count(sa.case((IS_LEAVING, 1)))
_DOWN = sa.select(hosts.c.name).where(hosts.c.forced_down | hosts.c.cut_off | ~hosts.c.heard)
# The claims have the index, but a server that moves has one on each end.
_COUNTS = (
    sa.select(hosts.c.name, hosts.c.forced_down, sa.func.count(), _LEAVING)
    .join_from(claims, hosts, hosts.c.name == claims.c.host)
    .join(servers, servers.c.id == claims.c.server_id)
    .where(claims.c.host.in_(_DOWN.correlate(None)), servers.c.host == claims.c.host)
    .group_by(hosts.c.name, hosts.c.forced_down)
)


def by_host(db: Reader) -> dict[str, DownHost]:
    """Hosts with no server are left out. On a silent host, no task ends either."""
    return {
        name: DownHost(forced_down, count, count - busy if forced_down else count)
        for name, forced_down, count, busy in db.execute(_COUNTS).all()
    }
