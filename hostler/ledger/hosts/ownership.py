"""Which installation of the agent holds each name, and which boot each host is in."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import sqlalchemy as sa

from hostler.ledger.engine import bulk
from hostler.ledger.records import among, execute_for, grouped, rows_for
from hostler.ledger.schema import hosts, processes
from hostler.ledger.session import Reader, Transaction
from hostler.model.hosts import RPC_VERSION, Role


class AgentOwnership(NamedTuple):
    identity: str | None  # if None, the name is anyone's
    heard: bool
    last_seen: float
    cell: str | None


class HostOwnership(NamedTuple):
    identity: str | None
    agent: str
    heard: bool
    forced_down: bool
    boot_id: str | None
    cell: str
    cut_off: bool
    registration: int | None
    on_hold: bool | None = None


_NAMED_AGENTS = sa.and_(processes.c.role == Role.AGENT, among(processes.c.name))
_AGENTS = sa.select(*processes.c["name", *AgentOwnership._fields]).where(_NAMED_AGENTS)
_HOSTS = sa.select(*hosts.c["name", *HostOwnership._fields]).where(among(hosts.c.name))
_BOOT_UNKNOWN = sa.select(*hosts.c["name", "agent", "forced_down"]).where(
    hosts.c.boot_id.is_(None), hosts.c.heard
)


def of_agents(db: Reader, names: Collection[str]) -> dict[str, AgentOwnership]:
    return {name: AgentOwnership(*rest) for name, *rest in rows_for(db, _AGENTS, names)}


def of_hosts(db: Reader, names: Collection[str]) -> dict[str, HostOwnership]:
    return {name: HostOwnership(*rest) for name, *rest in rows_for(db, _HOSTS, names)}


def give_agents(tx: Transaction, names: Collection[str], identity: str | None) -> None:
    execute_for(tx, processes.update().where(_NAMED_AGENTS).values(identity=identity), names)


def give_hosts(tx: Transaction, names: Collection[str], identity: str | None) -> None:
    execute_for(tx, hosts.update().where(among(hosts.c.name)).values(identity=identity), names)


def record_boots(tx: Transaction, boots: Mapping[str, tuple[str, str | None, int]]) -> None:
    """Takes its agent's identity, a boot id and the registration's serial, for each host."""
    rows = [
        {"name": host, "identity": who, "boot_id": boot, "registration": serial}
        for host, (who, boot, serial) in boots.items()
    ]
    bulk.update(tx, hosts, "name", [row | {"agent_version": RPC_VERSION} for row in rows])


def with_unknown_boot(db: Reader) -> dict[tuple[str, bool], list[str]]:
    """Hosts that are forced down, or have not registered since: by agent, and which it is."""
    return grouped(((agent, down), name) for name, agent, down in db.execute(_BOOT_UNKNOWN))
