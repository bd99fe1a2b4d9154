"""What `hostler fleet` shows of the room that is booked on each host."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from conductor.api.framework import wire
from conductor.api.framework.request import Json
from hostler.ledger import leases
from hostler.ledger.claims import bookings
from hostler.ledger.session import Reader
from hostler.model.allocations import MILLI, Claim
from hostler.model.leases import Booking, Lease


def by_host(db: Reader) -> dict[str, Json]:
    """Only hosts that have bookings."""
    found = defaultdict(list)
    for booking in bookings.get_all(db):
        found[booking.claim.host].append(booking)
    owners = leases.get_many(db, {b.lease_id for some in found.values() for b in some})
    return {
        name: {"booked": _peak(some), "bookings": _by_lease(some, owners)}
        for name, some in found.items()
    }


def _peak(some: list[Booking]) -> Json:
    """Of each resource, the most that is booked at one time."""
    steps = [(each.starts_at, 1, each.claim) for each in some]
    steps += [(each.ends_at, -1, each.claim) for each in some if each.ends_at is not None]
    load: Counter[str] = Counter()
    most: dict[str, int] = {}
    for _, sign, claim in sorted(steps, key=lambda step: step[:2]):
        for key, amount in _amounts(claim).items():
            load[key] += sign * amount
            most[key] = max(most.get(key, 0), load[key])
    return {**most, "vcpus": most["vcpus"] / MILLI}


def _amounts(claim: Claim) -> dict[str, int]:
    amounts, fit = claim.amounts, claim.fit
    found = {"vcpus": amounts.cpu_milli, "memory_mb": amounts.memory_mb, "disk_mb": amounts.disk_mb}
    if fit and fit.held_cpus:
        found["pinned_cpus"] = len(fit.held_cpus)
    if fit and fit.huge:
        found["huge_pages_mb"] = sum(cell.memory_mb for cell in fit.cells)
    return found | dict(claim.resources)


def _by_lease(some: list[Booking], owners: Mapping[str, Lease]) -> list[Json]:
    """The earliest first."""
    counts = Counter((each.starts_at, each.lease_id, each.ends_at) for each in some)
    return [
        {
            "lease_id": lease_id,
            "name": owners[lease_id].name,
            "starts_at": wire.iso_time(start),
            "ends_at": None if end is None else wire.iso_time(end),
            "servers": count,
        }
        for (start, lease_id, end), count in sorted(counts.items(), key=lambda each: each[0][:2])
        if lease_id in owners
    ]
