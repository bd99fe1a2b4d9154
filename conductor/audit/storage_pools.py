"""Claims and bookings against the file systems that hosts share."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby
from math import inf

from conductor.audit.violations import Violation, violation
from hostler.ledger.audit import ClaimRow, HostRow, Rows


def check(rows: Rows) -> Iterator[Violation]:
    for storage, (hosts, stays) in _pools(rows, ((c, -inf, inf) for c in rows.claims)).items():
        capacity = min(host.capacity_disk_mb for host in hosts)
        if (claimed := sum(claim.disk_mb for claim, _, _ in stays)) > capacity:
            yield _violation("pool-overcommitted", "Claims", storage, hosts, stays, claimed)


def check_future(
    rows: Rows, stays: Iterable[tuple[ClaimRow, float, float]], now: float
) -> Iterator[Violation]:
    """Takes every claim and booking, with its start and end. The earliest speaks for a pool."""
    for storage, (hosts, own) in _pools(rows, stays).items():
        capacity, claimed = min(host.capacity_disk_mb for host in hosts), 0
        steps = [(since, claim.disk_mb) for claim, since, _ in own]
        steps += [(until, -claim.disk_mb) for claim, _, until in own]
        booked = {since for claim, since, _ in own if since >= now and claim.disk_mb}
        for at, together in groupby(sorted(steps), lambda step: step[0]):
            claimed += sum(change for _, change in together)
            if claimed > capacity and at in booked:
                present = [stay for stay in own if stay[1] <= at < stay[2]]
                opening = f"In {at - now:.0f} s, with what is booked: Claims"
                yield _violation("future-overcommitted", opening, storage, hosts, present, claimed)
                break


_Stays = list[tuple[ClaimRow, float, float]]


def _pools(
    rows: Rows, stays: Iterable[tuple[ClaimRow, float, float]]
) -> dict[str, tuple[list[HostRow], _Stays]]:
    members: defaultdict[str, list[HostRow]] = defaultdict(list)
    for host in rows.hosts.values():
        if host.inventory.storage is not None:
            members[host.inventory.storage].append(host)
    pool_of = {h.name: id_ for id_, hosts in members.items() if len(hosts) > 1 for h in hosts}
    pools: dict[str, tuple[list[HostRow], _Stays]] = {i: (members[i], []) for i in pool_of.values()}
    seen = set()
    for claim, since, until in stays if pools else ():
        storage = pool_of.get(claim.host)
        # The two claims of a server that moves in the pool are for the same disks.
        disks = (storage, claim.server_id, claim.disk_mb, since, until)
        if storage is not None and disks not in seen:
            seen.add(disks)
            pools[storage][1].append((claim, since, until))
    return pools


def _violation(
    code: str, opening: str, storage: str, hosts: list[HostRow], stays: _Stays, claimed: int
) -> Violation:
    message = (
        f"{opening} on the storage {storage}, which {len(hosts)} hosts share, add up to {claimed} "
        f"MiB of disk, and its capacity is {min(host.capacity_disk_mb for host in hosts)}."
    )
    return violation(code, message, [c.server_id for c, _, _ in stays], [h.name for h in hosts])
