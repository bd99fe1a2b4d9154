"""Hosts that are on hold for a repair, and the rows that a repair cannot take on trust."""

from collections import defaultdict
from collections.abc import Collection
from ipaddress import ip_address

import sqlalchemy as sa
from msgspec.structs import asdict

from hostler.ledger import claims as claim_rows
from hostler.ledger import quotas, schema
from hostler.ledger import servers as server_rows
from hostler.ledger.records import among, execute_for, rows_for
from hostler.ledger.schema import addresses, claims, guests, hosts, leftovers, servers
from hostler.ledger.session import Reader, Transaction
from hostler.model.allocations import Amounts
from hostler.model.networks import number_of
from hostler.model.quotas import Usage
from hostler.model.recovery import ON_HOLD
from hostler.model.servers import State
from hostler.model.topology import NOTHING_HELD

_HOLDERS = sa.select(addresses.c.address, addresses.c.server_id).where(among(addresses.c.number))
_UNHEARD = (
    sa.select(hosts.c.name)
    .where(hosts.c.boot_id.is_(None), ~hosts.c.heard, ~hosts.c.forced_down)
    .order_by(hosts.c.name)
)


def unheard(db: Reader) -> list[str]:
    """The hosts that have not registered since a restore, or since they were forced down."""
    return list(db.execute(_UNHEARD).scalars())


def begin(tx: Transaction, names: Collection[str]) -> None:
    """A host that is disabled already keeps its reason, and stays disabled afterwards."""
    named = hosts.update().where(among(hosts.c.name))
    execute_for(tx, named.values(on_hold=True), names)
    execute_for(
        tx, named.where(~hosts.c.disabled).values(disabled=True, disabled_reason=ON_HOLD), names
    )
    tx.touch_hosts(names)


def end(tx: Transaction, name: str) -> None:
    named = hosts.update().where(hosts.c.name == name)
    tx.execute(named.values(on_hold=None))
    for_the_hold = named.where(hosts.c.disabled_reason == ON_HOLD)
    tx.execute(for_the_hold.values(disabled=False, disabled_reason=None))
    tx.touch_hosts([name])


def any_on_hold(db: Reader) -> bool:
    """But for those that are forced down, whose holds last until they return."""
    query = sa.select(hosts.c.name).where(hosts.c.on_hold, ~hosts.c.forced_down)
    return bool(db.execute(query.limit(1)).first())


def is_on_hold(db: Reader, name: str) -> bool:
    return bool(db.execute(sa.select(hosts.c.on_hold).where(hosts.c.name == name)).scalar())


def ask_to_register(tx: Transaction, name: str) -> None:
    tx.execute(hosts.update().where(hosts.c.name == name).values(boot_id=None))


def claimants(db: Reader, host: str) -> set[str]:
    """Whether or not the ledger has their servers."""
    return set(db.execute(sa.select(claims.c.server_id).where(claims.c.host == host)).scalars())


def has_leftover(db: Reader, server_id: str) -> bool:
    return bool(db.execute(sa.select(leftovers.c.host).filter_by(server_id=server_id)).first())


def addresses_of(db: Reader, server_id: str) -> set[str]:
    query = sa.select(addresses.c.address).where(addresses.c.server_id == server_id)
    return set(db.execute(query).scalars())


def holders_of(db: Reader, wanted: Collection[str]) -> dict[str, str]:
    numbers = [f"{number_of(ip_address(address)):032x}" for address in wanted]
    return {row.address: row.server_id for row in rows_for(db, _HOLDERS, numbers)}


def free_addresses(tx: Transaction, server_id: str) -> bool:
    return bool(tx.execute(addresses.delete().where(addresses.c.server_id == server_id)).rowcount)


def waiting_with_a_guest(db: Reader) -> str | None:
    """A server that waits with its lease, although some host reports a guest for it."""
    waits = sa.and_(
        servers.c.lease_id.is_not(None), servers.c.state == State.BUILDING, servers.c.host.is_(None)
    )
    reported = guests.join(servers, servers.c.id == guests.c.server_id)
    query = sa.select(servers.c.id).select_from(reported).where(waits)
    left_over = sa.exists().where(
        leftovers.c.server_id == guests.c.server_id, leftovers.c.host == guests.c.host
    )
    found: str | None = db.execute(query.where(~left_over).limit(1)).scalar()
    return found


_HOSTS = schema.hosts


def recount_host(tx: Transaction, name: str) -> bool:
    """Returns whether they were wrong."""
    owners = sa.select(schema.claims.c.server_id).where(schema.claims.c.host == name)
    held = [
        c for c in claim_rows.of_servers(tx, tx.execute(owners).scalars().all()) if c.host == name
    ]
    used, holdings = Amounts(), NOTHING_HELD
    for claim in held:
        used, holdings = used + claim.amounts, holdings + claim.allocation
    due = {f"used_{kind}": amount for kind, amount in asdict(used).items()}
    due |= {"claims": len(held), "held": holdings}
    stored = tx.execute(sa.select(*_HOSTS.c[*due]).where(_HOSTS.c.name == name)).first()
    if stored is None or stored._asdict() == due:
        return False
    tx.execute(_HOSTS.update().where(_HOSTS.c.name == name).values(due))
    tx.touch_hosts([name])
    return True


def recount_project(tx: Transaction, project_id: str) -> dict[str, tuple[Usage, Usage]]:
    """Returns the usage before and after, for each of its users whose total was wrong."""
    charged = server_rows.RECORDS.select.filter_by(project_id=project_id, holds_quota=True)
    due: defaultdict[str, Usage] = defaultdict(Usage)
    for server in server_rows.RECORDS.find(tx, charged):
        due[server.user_id] += server.usage
    listed = sa.select(schema.quota_usage.c.user_id).filter_by(project_id=project_id)
    wrong = {}
    for user_id in sorted({*due, *tx.execute(listed).scalars()}):
        before, after = quotas.user_usage(tx, project_id, user_id), due[user_id]
        if before != after:
            wrong[user_id] = before, after
            quotas.add_usage(tx, {(project_id, user_id): after - before})
    return wrong
