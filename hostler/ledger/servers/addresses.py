"""The addresses that servers hold, and those that hypervisors show for them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from ipaddress import ip_address

import sqlalchemy as sa

from hostler.ledger.engine import bulk
from hostler.ledger.records import among, execute_for, rows_for
from hostler.ledger.schema import addresses, seen_addresses
from hostler.ledger.session import Reader, Transaction
from hostler.model.networking.addresses import bare, believable, number_of
from hostler.model.servers import Server

Pairs = Iterable[tuple[str, str]]  # of a MAC and an address

_HOLDERS = sa.select(addresses.c.address, addresses.c.server_id).where(among(addresses.c.number))
_SEEN = sa.select(seen_addresses).where(among(seen_addresses.c.server_id))
_UNSEE = seen_addresses.delete().where(among(seen_addresses.c.server_id))


def claim(tx: Transaction, new: Iterable[Server]) -> None:
    """The table's key refuses an address that is already held."""
    held = [(s.id, bare(address)) for s in new for nic in s.nics for address in nic.addresses]
    rows = [{"number": _key_of(ip), "address": ip, "server_id": id_} for id_, ip in held]
    bulk.insert(tx, addresses, rows)


def forget_seen(tx: Transaction, emptied: Iterable[Server]) -> None:
    execute_for(tx, _UNSEE, [s.id for s in emptied if any(not nic.addresses for nic in s.nics)])


def seen(db: Reader, some: Iterable[Server]) -> dict[str, set[tuple[str, str]]]:
    return seen_by_id(db, [s.id for s in some if any(not nic.addresses for nic in s.nics)])


def seen_by_id(db: Reader, ids: Collection[str]) -> dict[str, set[tuple[str, str]]]:
    found = defaultdict(set)
    for server_id, mac, address in rows_for(db, _SEEN, ids):
        found[server_id].add((mac, address))
    return found


def record_seen(tx: Transaction, some: Collection[Server], shown: Mapping[str, Pairs]) -> None:
    """`shown` has what each server's own host shows, by the server's id."""
    known = seen(tx, some)
    now = {server.id: believable(server.nics, shown.get(server.id, ())) for server in some}
    changed = [server_id for server_id, pairs in now.items() if pairs != known[server_id]]
    execute_for(tx, _UNSEE, changed)
    tx.execute_many(
        seen_addresses.insert(),
        [{"server_id": id_, "mac": mac, "address": ip} for id_ in changed for mac, ip in now[id_]],
    )


def _text(number: int) -> str:
    return f"{number:032x}"


def of_server(db: Reader, server_id: str) -> set[str]:
    return set(db.scalars(sa.select(addresses.c.address).filter_by(server_id=server_id)))


def holders_of(db: Reader, wanted: Collection[str]) -> dict[str, str]:
    return dict(rows_for(db, _HOLDERS, [_key_of(address) for address in wanted]))


def free_all(tx: Transaction, server_id: str) -> bool:
    """For a repair: even if a guest that was left behind has them. Whether it held any."""
    return bool(tx.delete(addresses, server_id=server_id))


def _key_of(address: str) -> str:
    return _text(number_of(ip_address(address)))
