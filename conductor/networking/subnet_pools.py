"""Subnet pools, and the prefixes that they give to subnets."""

from collections.abc import Iterable
from functools import lru_cache
from ipaddress import collapse_addresses, ip_network
from typing import Any

from conductor.context import Context
from conductor.networking import common
from conductor.networking.common import Fields, Kind
from conductor.networking.subnet_checks import check_prefix
from hostler.ledger.networking import resources, subnets
from hostler.ledger.session import Reader, Transaction
from hostler.model.errors import Conflict, Invalid, bad_field
from hostler.model.networking.addresses import Prefix, address_of, number_of, parse_prefix
from hostler.model.networking.subnets import SubnetPool

MOST_SUBNETS = 5000  # of one pool, all of which are read to find room for the next

_BITS = {4: 32, 6: 128}
_USUAL_MIN_PREFIXLEN = {4: 8, 6: 64}
_QUOTA_UNIT = {4: 1, 6: 1 << 64}  # an address, or a /64


def default_pool(context: Context, db: Reader, ip_version: int) -> SubnetPool | None:
    """If the caller may use it."""
    pool = _default(db, ip_version)
    return pool if pool and common.is_visible(context, db, SUBNET_POOLS, pool) else None


def _default(db: Reader, ip_version: int) -> SubnetPool | None:
    return resources.subnet_pools.records.get(db, is_default=True, ip_version=ip_version)


def take_prefix(
    db: Reader, pool: SubnetPool, project_id: str, cidr: Prefix | None, prefixlen: int | None
) -> Prefix:
    """That prefix, or any of that length. The subnet's row is what holds it."""
    if prefixlen is None:
        prefixlen = cidr.prefixlen if cidr else pool.default_prefixlen
    if not pool.min_prefixlen <= prefixlen <= pool.max_prefixlen:
        lengths = f"from {pool.min_prefixlen} to {pool.max_prefixlen}"
        raise bad_field("prefixlen", f"{lengths} in the subnet pool {pool.id}")
    given = subnets.prefixes_of_pool(db, pool.id)
    if len(given) >= MOST_SUBNETS:
        raise Conflict(f"A subnet pool may have at most {MOST_SUBNETS} subnets.")
    size = 1 << _BITS[pool.ip_version] - prefixlen
    held = [_numbers(text) for text, owner in given.items() if owner == project_id]
    _require_quota(pool, size, sum(each.stop - each.start for each in held))
    gaps = _gaps(map(_numbers, pool.prefixes), map(_numbers, given))
    if cidr:
        if _covers(gaps, str(cidr)):
            return cidr
        problem = f"{cidr} is in use, or is not within the subnet pool {pool.id}."
    else:
        # The smallest gap that will do, so that large ones stay whole.
        for gap in sorted(gaps, key=lambda gap: gap.stop - gap.start):
            if (start := gap.start + -gap.start % size) + size <= gap.stop:
                return ip_network((address_of(start), prefixlen))
        problem = f"The subnet pool {pool.id} has no free /{prefixlen}."
    raise Conflict(problem).named("SubnetAllocationError")


def _require_quota(pool: SubnetPool, wanted: int, used: int) -> None:
    unit = _QUOTA_UNIT[pool.ip_version]
    if pool.default_quota and used + wanted > pool.default_quota * unit:
        raise Conflict(
            f"The subnet pool {pool.id} gives a project at most {pool.default_quota} "
            f"{'addresses' if unit == 1 else '/64s'}: {wanted / unit:.15g} requested, "
            f"and {used / unit:.15g} already in use."
        ).named("SubnetPoolQuotaExceeded")


@lru_cache(maxsize=4 * MOST_SUBNETS)
def _numbers(cidr: str) -> range:
    prefix = ip_network(cidr)
    return range(number_of(prefix[0]), number_of(prefix[-1]) + 1)


def _gaps(whole: Iterable[range], holes: Iterable[range]) -> list[range]:
    """Each hole is within one part of the whole."""
    parts = [*whole]
    starts, stops = [part.start for part in parts], [part.stop for part in parts]
    for hole in holes:
        starts.append(hole.stop)
        stops.append(hole.start)
    return [gap for gap in map(range, sorted(starts), sorted(stops)) if gap]


def _covers(parts: Iterable[range], cidr: str) -> bool:
    numbers = _numbers(cidr)
    return any(numbers[0] in part and numbers[-1] in part for part in parts)


def _create(context: Context, tx: Transaction, fields: Fields) -> SubnetPool:
    version = parse_prefix("prefixes", fields["prefixes"][0]).version
    least = fields.get("min_prefixlen", _USUAL_MIN_PREFIXLEN[version])
    usual = {"min_prefixlen": least, "default_prefixlen": least, "max_prefixlen": _BITS[version]}
    fields["prefixes"] = _merged(fields["prefixes"], version)
    pool = SubnetPool(ip_version=version, **usual | fields)
    _check(tx, pool)
    resources.subnet_pools.add(tx, [pool])
    return pool


def _update(context: Context, tx: Transaction, stored: SubnetPool, changes: Fields) -> SubnetPool:
    if "prefixes" in changes:
        changes["prefixes"] = _merged(changes["prefixes"], stored.ip_version)
        for prefix in stored.prefixes:
            if not _covers(map(_numbers, changes["prefixes"]), prefix):
                raise bad_field("prefixes", f"a list that still covers {prefix}")
    pool = stored.revised(tx.now, **changes)
    _check(tx, pool)
    resources.subnet_pools.save(tx, [pool])
    return pool


def _delete(context: Context, tx: Transaction, stored: SubnetPool) -> None:
    if subnets.prefixes_of_pool(tx, stored.id):
        raise Invalid(f"The subnet pool {stored.id} still has subnets.").named(
            "SubnetPoolDeleteError"
        )
    resources.subnet_pools.delete(tx, [stored])


def _merged(texts: Iterable[str], ip_version: int) -> tuple[str, ...]:
    prefixes: list[Any] = [parse_prefix("prefixes", text) for text in texts]
    for prefix in prefixes:
        check_prefix("prefixes", prefix, ip_version)
    return tuple(map(str, collapse_addresses(prefixes)))


def _check(db: Reader, pool: SubnetPool) -> None:
    lengths = [pool.min_prefixlen, pool.default_prefixlen, pool.max_prefixlen]
    if lengths != sorted(lengths) or pool.max_prefixlen > _BITS[pool.ip_version]:
        raise Invalid(
            "min_prefixlen, default_prefixlen and max_prefixlen must be in that order, and at most "
            f"{_BITS[pool.ip_version]}. They would be {', '.join(map(str, lengths))}."
        )
    if pool.is_default and (_default(db, pool.ip_version) or pool).id != pool.id:
        raise Invalid(f"There is already a default subnet pool for IPv{pool.ip_version}.")


SUBNET_POOLS = Kind(
    rows=resources.subnet_pools,
    title="Subnet pool",
    create=common.one_by_one(_create),
    update=_update,
    delete=_delete,
    shared=lambda context, db: [subnets.open_pools()],
)
