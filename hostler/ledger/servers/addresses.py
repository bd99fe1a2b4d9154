"""The addresses that hypervisors show for NICs that were given none."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

import sqlalchemy as sa

from hostler.ledger.records import among, execute_for, rows_for
from hostler.ledger.schema import seen_addresses
from hostler.ledger.session import Reader, Transaction
from hostler.model.networking.addresses import believable
from hostler.model.servers import Server

Pairs = Iterable[tuple[str, str]]  # of a MAC and an address

_SEEN = sa.select(seen_addresses).where(among(seen_addresses.c.server_id))
_UNSEE = seen_addresses.delete().where(among(seen_addresses.c.server_id))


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
