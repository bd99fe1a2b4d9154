"""Claims, and the usage totals that hosts keep of them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa
from msgspec.structs import asdict

from hostler.ledger.claims import storage_pools
from hostler.ledger.engine import bulk
from hostler.ledger.records import among, rows_for
from hostler.ledger.schema import claims, hosts
from hostler.ledger.session import Reader, Transaction
from hostler.model.allocations import Amounts, Claim
from hostler.model.hosts import Inventory
from hostler.model.topology import Fit, HostUsage

_HELD = sa.select(*hosts.c["name", "inventory", "held"]).where(among(hosts.c.name))


def take(tx: Transaction, new: Iterable[Claim]) -> list[str]:
    """Returns the hosts that lack what a claim takes. If there are any, nothing is written."""
    claims, inventories, held = _read(tx, new)
    overdrawn = set()
    for claim in claims:
        if not claim.allocation.fits(inventories[claim.host], held[claim.host]):
            overdrawn.add(claim.host)
        held[claim.host] += claim.allocation
    if not overdrawn:
        _write(tx, held)
    return sorted(overdrawn)


def give_back(tx: Transaction, ended: Iterable[Claim]) -> None:
    claims, _, held = _read(tx, ended)
    for claim in claims:
        held[claim.host] -= claim.allocation
    _write(tx, held)


def _read(
    tx: Transaction, some: Iterable[Claim]
) -> tuple[list[Claim], dict[str, Inventory], dict[str, HostUsage]]:
    claims = [claim for claim in some if claim.fit or claim.resources]
    rows = rows_for(tx, _HELD, {claim.host for claim in claims})
    return claims, {row.name: row.inventory for row in rows}, {row.name: row.held for row in rows}


def _write(tx: Transaction, held: dict[str, HostUsage]) -> None:
    bulk.update(tx, hosts, "name", [{"name": name, "held": value} for name, value in held.items()])


class Overcommit(Exception):
    """A claim would take a host past its capacity: the planner's view was wrong."""


class PoolOvercommit(Overcommit):
    """Likewise, for the storage that it shares with others."""


_AMOUNTS = Amounts.__struct_fields__
_SELECT = sa.select(
    *claims.c["server_id", "host", "fit", "resources"], *(claims.c[name] for name in _AMOUNTS)
)
_OF_SERVERS = _SELECT.where(among(claims.c.server_id))
_DELETE = claims.delete().where(
    claims.c.server_id == sa.bindparam("server_id"), claims.c.host == sa.bindparam("host")
)
_TURNS = sa.select(*claims.c["server_id", "host", "arrival"]).where(
    among(claims.c.server_id), claims.c.arrival.is_not(None)
)
_KEEP_TURN = (
    claims.update()
    .where(claims.c.server_id == sa.bindparam("server"), claims.c.host == sa.bindparam("on"))
    .values(arrival=sa.bindparam("turn"))
)
_FORMER_FITS = sa.select(*claims.c["server_id", "former_fit"]).where(
    among(claims.c.server_id), claims.c.former_fit.is_not(None)
)
# A host that has shrunk below its claims may still take a claim that asks for none of that kind.
_WITHIN_CAPACITY = tuple((f"used_{name}", f"capacity_{name}") for name in _AMOUNTS)


def add(tx: Transaction, new: Collection[Claim]) -> None:
    """The database checks the capacity again, so that a wrong view costs no wrong placement."""
    with _within_pools(tx, new):
        _add(tx, new)


@contextmanager
def _within_pools(tx: Transaction, new: Collection[Claim]) -> Iterator[None]:
    """A pool that is past its capacity still allows a change that takes no more of it."""
    before = storage_pools.of_hosts(tx, {claim.host for claim in new if claim.amounts.disk_mb})
    yield
    for id_, pool in storage_pools.get_many(tx, before).items():
        if pool.used_mb > max(pool.capacity_mb, before[id_].used_mb):
            raise PoolOvercommit(
                f"the storage {id_}, which has {before[id_].free_mb} MiB free "
                f"for {pool.used_mb - before[id_].used_mb} MiB more"
            )


def _add(tx: Transaction, new: Collection[Claim]) -> None:
    usage = _usage_by_host(new, sign=1)
    if bulk.increase(tx, hosts, "name", usage, _WITHIN_CAPACITY) != len(usage):
        raise Overcommit(sorted(row["name"] for row in usage))
    if overdrawn := take(tx, new):
        raise Overcommit(overdrawn)
    bulk.insert(tx, claims, [_row(claim) for claim in new])
    tx.touch_hosts(claim.host for claim in new)


def release(tx: Transaction, keys: Collection[tuple[str, str]]) -> None:
    """End the claims of these pairs of a server's id and a host. Safe to repeat."""
    wanted = set(keys)
    held = of_servers(tx, {server_id for server_id, _ in wanted})
    ended = [claim for claim in held if (claim.server_id, claim.host) in wanted]
    bulk.increase(tx, hosts, "name", _usage_by_host(ended, sign=-1))
    give_back(tx, ended)
    tx.execute_many(_DELETE, [{"server_id": c.server_id, "host": c.host} for c in ended])
    # The other end of a move may have shared its disks with the claim that ends.
    freed = {claim.server_id for claim in ended}
    tx.touch_hosts(claim.host for claim in held if claim.server_id in freed)


def exchange(tx: Transaction, new: Collection[Claim]) -> None:
    """Put these in place of what their servers hold on the same hosts."""
    turns = rows_for(tx, _TURNS, {claim.server_id for claim in new})
    with _within_pools(tx, new):
        release(tx, [(claim.server_id, claim.host) for claim in new])
        _add(tx, new)
    tx.execute_many(
        _KEEP_TURN, [{"server": s, "on": host, "turn": turn} for s, host, turn in turns]
    )


def shrink(tx: Transaction, kept: Collection[Claim]) -> None:
    """Give up all but these amounts. Unlike `exchange`, it works on a host past its capacity."""
    amounts = {(claim.server_id, claim.host): claim.amounts for claim in kept}
    held = of_servers(tx, {claim.server_id for claim in kept})
    new = [
        Claim(c.server_id, c.host, amounts[key])
        for c in held
        if (key := (c.server_id, c.host)) in amounts
    ]
    turns = rows_for(tx, _TURNS, {claim.server_id for claim in new})
    fits = former_fits(tx, [c.server_id for c in held]) | {
        c.server_id: c.fit for c in held if c.fit
    }
    release(tx, amounts)
    bulk.increase(tx, hosts, "name", _usage_by_host(new, sign=1))
    bulk.insert(tx, claims, [_row(c) | {"former_fit": fits.get(c.server_id)} for c in new])
    tx.execute_many(
        _KEEP_TURN, [{"server": s, "on": host, "turn": turn} for s, host, turn in turns]
    )


def former_fits(db: Reader, server_ids: Collection[str]) -> dict[str, Fit]:
    """The pins and pages that suspended servers gave up, and that their guests still name."""
    return {row[0]: row[1] for row in rows_for(db, _FORMER_FITS, server_ids)}


def set_former_fit(tx: Transaction, server_id: str, fit: Fit) -> None:
    tx.execute(claims.update().where(claims.c.server_id == server_id).values(former_fit=fit))


def of_servers(db: Reader, server_ids: Collection[str]) -> list[Claim]:
    rows = rows_for(db, _OF_SERVERS, server_ids)
    return [
        Claim(server_id, host, Amounts(*amounts), fit, resources or ())
        for server_id, host, fit, resources, *amounts in rows
    ]


def _row(claim: Claim) -> dict[str, Any]:
    return {
        "server_id": claim.server_id,
        "host": claim.host,
        "fit": claim.fit,
        "resources": claim.resources or None,
        **asdict(claim.amounts),
    }


def _usage_by_host(some: Iterable[Claim], sign: int) -> list[dict[str, Any]]:
    totals: defaultdict[str, Amounts] = defaultdict(Amounts)
    counts: Counter[str] = Counter()
    for claim in some:
        totals[claim.host] += claim.amounts
        counts[claim.host] += 1
    return [
        {
            "name": host,
            "used_cpu_milli": sign * total.cpu_milli,
            "used_memory_mb": sign * total.memory_mb,
            "used_disk_mb": sign * total.disk_mb,
            "claims": sign * counts[host],
        }
        for host, total in totals.items()
    ]
