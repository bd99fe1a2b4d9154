"""The pins, pages and custom resources that each host's claims hold, kept on the host's row."""

from collections.abc import Iterable

import sqlalchemy as sa

from hostler.ledger.engine import bulk
from hostler.ledger.engine.rows import among, rows_for
from hostler.ledger.schema import hosts
from hostler.ledger.session import Transaction
from hostler.model.allocations import Claim
from hostler.model.hosts import Inventory
from hostler.model.topology import HostUsage

_SELECT = sa.select(*hosts.c["name", "inventory", "held"]).where(among(hosts.c.name))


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
    rows = rows_for(tx, _SELECT, {claim.host for claim in claims})
    return claims, {row.name: row.inventory for row in rows}, {row.name: row.held for row in rows}


def _write(tx: Transaction, held: dict[str, HostUsage]) -> None:
    bulk.update(tx, hosts, "name", [{"name": name, "held": value} for name, value in held.items()])
