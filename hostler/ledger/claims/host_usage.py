"""The pins, pages and custom resources that each host's claims hold, kept on the host's row."""

from collections.abc import Iterable

import sqlalchemy as sa

from hostler.ledger.engine import bulk
from hostler.ledger.engine.rows import among, rows_for
from hostler.ledger.schema import hosts
from hostler.ledger.session import Transaction
from hostler.model.allocations import Claim, HostUsage
from hostler.model.hosts import Inventory

_SELECT = sa.select(*hosts.c["name", "inventory", "held"]).where(among(hosts.c.name))


def take(tx: Transaction, new: Iterable[Claim]) -> list[str]:
    """Returns the hosts that lack what a claim takes. If there are any, nothing is written."""
    claims, inventories, held = _read(tx, new)
    overdrawn = set()
    for claim in claims:
        before = held[claim.host]
        after = held[claim.host] = before.plus(claim.fit, claim.resources)
        if not is_there(claim, inventories[claim.host], before, after):
            overdrawn.add(claim.host)
    if not overdrawn:
        _write(tx, held)
    return sorted(overdrawn)


def give_back(tx: Transaction, ended: Iterable[Claim]) -> None:
    claims, _, held = _read(tx, ended)
    for claim in claims:
        held[claim.host] = held[claim.host].plus(claim.fit, claim.resources, sign=-1)
    _write(tx, held)


def is_there(claim: Claim, inventory: Inventory, before: HostUsage, after: HostUsage) -> bool:
    """Whether the host has the pins, pages and custom resources that the claim takes."""
    declared = dict(inventory.resources)
    if any(after.resources[name] > declared.get(name, 0) for name, _ in claim.resources):
        return False
    if (fit := claim.fit) is None:
        return True
    cpus = fit.held_cpus
    if len(after.cpus) != len(before.cpus) + len(cpus):
        return False
    if not set(cpus).issubset(inventory.cpu_dedicated_set):
        return False
    usable = {(c.id, pool.size_kib): pool.usable for c in inventory.cells for pool in c.huge_pools}
    pools = [(cell.host_cell, fit.page_kib) for cell in fit.cells if fit.huge]
    return all(after.pages_in(*pool) <= usable.get(pool, 0) for pool in pools)


def _read(
    tx: Transaction, some: Iterable[Claim]
) -> tuple[list[Claim], dict[str, Inventory], dict[str, HostUsage]]:
    claims = [claim for claim in some if claim.fit or claim.resources]
    rows = rows_for(tx, _SELECT, {claim.host for claim in claims})
    return claims, {row.name: row.inventory for row in rows}, {row.name: row.held for row in rows}


def _write(tx: Transaction, held: dict[str, HostUsage]) -> None:
    bulk.update(tx, hosts, "name", [{"name": name, "held": value} for name, value in held.items()])
