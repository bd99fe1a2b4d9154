"""Claims, and the usage totals that hosts keep of them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from typing import Any

import sqlalchemy as sa
from msgspec.structs import asdict

from hostler.ledger import holdings
from hostler.ledger.rows import among, rows_for
from hostler.ledger.schema import claims, hosts
from hostler.ledger.session import Reader, Transaction
from hostler.model.resources import Amounts, Claim


class Overcommit(Exception):
    """A claim would take a host past its capacity: the planner's view was wrong."""


_AMOUNTS = Amounts.__struct_fields__
_SELECT = sa.select(
    *claims.c["server_id", "host", "fit", "resources"], *(claims.c[name] for name in _AMOUNTS)
)
_OF_SERVERS = _SELECT.where(among(claims.c.server_id))
_INSERT = claims.insert()
_DELETE = claims.delete().where(
    claims.c.server_id == sa.bindparam("server_id"), claims.c.host == sa.bindparam("host")
)


def _used_with(name: str) -> sa.ColumnElement[Any]:
    return hosts.c[f"used_{name}"] + sa.bindparam(name, type_=sa.BigInteger)


_ADD_USAGE = (
    hosts.update()
    .where(hosts.c.name == sa.bindparam("host"))
    .values({f"used_{name}": _used_with(name) for name in _AMOUNTS})
    .values(claims=hosts.c.claims + sa.bindparam("count"))
)
# A host that has shrunk below its claims may still take a claim that asks for none of that kind.
_ADD_USAGE_WITHIN_CAPACITY = _ADD_USAGE.where(
    *(
        sa.or_(
            _used_with(name) <= hosts.c[f"capacity_{name}"],
            _used_with(name) == hosts.c[f"used_{name}"],
        )
        for name in _AMOUNTS
    )
)


def add(tx: Transaction, new: Collection[Claim]) -> None:
    """The database checks the capacity again, so that a wrong view costs no wrong placement."""
    usage = _usage_by_host(new, sign=1)
    if tx.execute_many(_ADD_USAGE_WITHIN_CAPACITY, usage) != len(usage):
        raise Overcommit(sorted(row["host"] for row in usage))
    if overdrawn := holdings.take(tx, new):
        raise Overcommit(overdrawn)
    tx.execute_many(_INSERT, [_row(claim) for claim in new])
    tx.touch_hosts(claim.host for claim in new)


def release(tx: Transaction, keys: Collection[tuple[str, str]]) -> None:
    """End the claims of these pairs of a server's id and a host. Safe to repeat."""
    wanted = set(keys)
    held = of_servers(tx, {server_id for server_id, _ in wanted})
    ended = [claim for claim in held if (claim.server_id, claim.host) in wanted]
    tx.execute_many(_ADD_USAGE, _usage_by_host(ended, sign=-1))
    holdings.give_back(tx, ended)
    tx.execute_many(_DELETE, [{"server_id": c.server_id, "host": c.host} for c in ended])
    tx.touch_hosts(claim.host for claim in ended)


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
        {name: sign * amount for name, amount in asdict(total).items()}
        | {"host": host, "count": sign * counts[host]}
        for host, total in totals.items()
    ]
