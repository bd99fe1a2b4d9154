"""The addresses that servers hold, and those that hypervisors show for them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from ipaddress import ip_address

import sqlalchemy as sa

from hostler.ledger.engine import bulk
from hostler.ledger.records import among, execute_for, rows_for
from hostler.ledger.schema import addresses, cursors, hosts, leftovers, seen_addresses, servers
from hostler.ledger.session import Reader, Transaction
from hostler.model.networking.addresses import bare, believable, number_of
from hostler.model.servers import Server

Pairs = Iterable[tuple[str, str]]  # of a MAC and an address

_FIRST_PAGE, _LARGEST_PAGE = 16, 4096
_BETWEEN = addresses.c.number.between(sa.bindparam("start"), sa.bindparam("last"))
_COUNT_BETWEEN = sa.select(sa.func.count()).where(_BETWEEN)
_HELD_BETWEEN = sa.select(addresses.c.number).where(_BETWEEN)
_HOLDERS = sa.select(addresses.c.address, addresses.c.server_id).where(among(addresses.c.number))
_LEFT_BEHIND = sa.exists().where(leftovers.c.server_id == servers.c.id)
_DELETE = addresses.delete().where(among(addresses.c.server_id))
_RELEASE = _DELETE.where(~sa.exists().where(leftovers.c.server_id == addresses.c.server_id))
_CHARGED = sa.select(servers.c.id).where(among(servers.c.id), servers.c.holds_quota)
_WRITTEN_OFF = sa.select(servers.c.id).where(
    among(servers.c.id),
    _LEFT_BEHIND,
    ~_LEFT_BEHIND.where(leftovers.c.host == hosts.c.name),
)
_SEEN = sa.select(seen_addresses).where(among(seen_addresses.c.server_id))
_UNSEE = seen_addresses.delete().where(among(seen_addresses.c.server_id))
_CURSOR = sa.select(cursors.c.number).where(cursors.c.name == sa.bindparam("cursor"))
_MOVE_CURSOR = cursors.update().where(cursors.c.name == sa.bindparam("cursor"))


def unheld(db: Reader, numbers: range) -> Iterator[int]:
    """Those of the numbers that no server holds, in order. It reads only as far as it is asked."""
    start, most = numbers.start, _FIRST_PAGE
    while start < numbers.stop:
        page = range(start, min(start + most, numbers.stop))
        bounds = {"start": _text(page[0]), "last": _text(page[-1])}
        # Past the first page the range is crowded, and counting rows is far cheaper than reading.
        if most == _FIRST_PAGE or db.execute(_COUNT_BETWEEN, bounds).scalar_one() < len(page):
            held = {int(text, 16) for text in db.scalars(_HELD_BETWEEN, **bounds)}
            yield from (number for number in page if number not in held)
        start, most = page.stop, min(4 * most, _LARGEST_PAGE)


def claim(tx: Transaction, new: Iterable[Server]) -> None:
    """The table's key refuses an address that is already held."""
    held = [(s.id, bare(address)) for s in new for nic in s.nics for address in nic.addresses]
    rows = [{"number": _key_of(ip), "address": ip, "server_id": id_} for id_, ip in held]
    bulk.insert(tx, addresses, rows)


def release(tx: Transaction, emptied: Iterable[Server]) -> None:
    nics = [(server.id, nic) for server in emptied for nic in server.nics]
    _free(tx, {server_id for server_id, nic in nics if nic.addresses})
    execute_for(tx, _UNSEE, {server_id for server_id, nic in nics if not nic.addresses})


def release_left_behind(tx: Transaction, server_ids: Collection[str]) -> None:
    """For servers of which a guest that was left behind is gone. Those that live on keep theirs."""
    _free(tx, set(server_ids) - {id_ for (id_,) in rows_for(tx, _CHARGED, server_ids)})


def _free(tx: Transaction, server_ids: Collection[str]) -> None:
    """A guest that was left behind keeps its addresses.

    One on a host whose service was deleted is written off, and its server loses its NICs.
    """
    execute_for(tx, _RELEASE, server_ids)
    if ids := [server_id for (server_id,) in rows_for(tx, _WRITTEN_OFF, server_ids)]:
        execute_for(tx, _DELETE, ids)
        execute_for(tx, servers.update().where(among(servers.c.id)).values(nics=()), ids)


def release_from(tx: Transaction, host: str) -> None:
    """For a host that has just been deleted."""
    left_behind = sa.select(leftovers.c.server_id).where(leftovers.c.host == host)
    release_left_behind(tx, tx.scalars(left_behind))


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


def cursor(db: Reader, name: str) -> int | None:
    text = db.scalar(_CURSOR, cursor=name)
    return None if text is None else int(text, 16)


def move_cursor(tx: Transaction, name: str, number: int) -> None:
    if not tx.execute(_MOVE_CURSOR, {"cursor": name, "number": _text(number)}).rowcount:
        tx.execute(cursors.insert(), {"name": name, "number": _text(number)})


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
