"""Finding the addresses and MACs that no port holds, and where each search is to go on."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache

import sqlalchemy as sa

from hostler.ledger.engine import bulk
from hostler.ledger.networking.ports import key_of
from hostler.ledger.records import among, execute_for, rows_for
from hostler.ledger.schema import cursors
from hostler.ledger.schema.networking import fixed_ips, ports
from hostler.ledger.session import Condition, Reader, Transaction

Span = tuple[str, range]  # a scope, and some numbers of addresses in it

_FIRST_PAGE, _LARGEST_PAGE = 64, 4096
_MOST_SPANS = 64  # in one statement
_CURSORS = sa.select(cursors).where(among(cursors.c.name))
_DROP_CURSORS = cursors.delete().where(among(cursors.c.name))
_MACS = sa.select(ports.c.mac_address, ports.c.network_id).where(among(ports.c.mac_address))


def _within(position: int) -> Condition:
    return (fixed_ips.c.scope == sa.bindparam(f"in{position}")) & fixed_ips.c.number.between(
        sa.bindparam(f"first{position}"), sa.bindparam(f"last{position}")
    )


_COUNT_HELD = sa.select(sa.func.count()).where(_within(0))


def held(db: Reader, spans: Sequence[Span]) -> set[tuple[str, int]]:
    """Each address in these short spans that a port holds, as its scope and its number."""
    found: set[tuple[str, int]] = set()
    for start in range(0, len(spans), _MOST_SPANS):
        some = spans[start : start + _MOST_SPANS]
        rows = db.execute(_held_query(len(some)), _bounds(some))
        found.update((scope, int(key, 16)) for scope, key in rows)
    return found


def unheld(db: Reader, scope: str, numbers: range) -> Iterator[int]:
    """Those of the numbers that no port holds, in order. It reads only as far as it is asked."""
    most = _FIRST_PAGE
    while page := numbers[:most]:
        spans = [(scope, page)]
        # Past the first page the range is crowded, and counting rows is far cheaper than reading.
        if most == _FIRST_PAGE or db.execute(_COUNT_HELD, _bounds(spans)).scalar_one() < len(page):
            in_use = held(db, spans)
            yield from (number for number in page if (scope, number) not in in_use)
        numbers, most = numbers[most:], min(4 * most, _LARGEST_PAGE)


def held_macs(db: Reader, macs: Collection[str]) -> set[tuple[str, str]]:
    """Those of them that a port has, each with the id of that port's network."""
    return {(mac, network_id) for mac, network_id in rows_for(db, _MACS, macs)}


def get_cursors(db: Reader, names: Collection[str]) -> dict[str, int]:
    return {name: int(key, 16) for name, key in rows_for(db, _CURSORS, names)}


def move_cursors(tx: Transaction, numbers: Mapping[str, int]) -> None:
    rows = [{"name": name, "number": key_of(number)} for name, number in numbers.items()]
    if bulk.update(tx, cursors, "name", rows) < len(rows):
        stored = get_cursors(tx, numbers)
        bulk.insert(tx, cursors, [row for row in rows if row["name"] not in stored])


def drop_cursors(tx: Transaction, names: Collection[str]) -> None:
    execute_for(tx, _DROP_CURSORS, names)


def cursor_name(owner_id: str, ip_version: int) -> str:
    """For a search of a whole network, or of one subnet."""
    return f"{owner_id}/{ip_version}"


@cache
def _held_query(spans: int) -> sa.Executable:
    return sa.select(*fixed_ips.c["scope", "number"]).where(sa.or_(*map(_within, range(spans))))


def _bounds(spans: Sequence[Span]) -> dict[str, str]:
    bounds: dict[str, str] = {}
    for at, (scope, numbers) in enumerate(spans):
        first, last = key_of(numbers[0]), key_of(numbers[-1])
        bounds |= {f"in{at}": scope, f"first{at}": first, f"last{at}": last}
    return bounds
