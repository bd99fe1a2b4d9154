"""Changing the disk of a claim, with no scheduler."""

from collections import Counter
from itertools import accumulate

import sqlalchemy as sa

from hostler.ledger.claims import of_servers, storage_pools
from hostler.ledger.schema import bookings, claims, hosts
from hostler.ledger.session import Reader, Transaction


def resize(tx: Transaction, server_id: str, host: str, disk_mb: int) -> None:
    """If it has a claim there. A caller that grows one checks `free_mb` before it commits."""
    for claim in of_servers(tx, [server_id]):
        if claim.host == host:
            used = hosts.c.used_disk_mb + (disk_mb - claim.amounts.disk_mb)
            tx.update(hosts, hosts.c.name == host, used_disk_mb=used)
            own = (claims.c.server_id == server_id) & (claims.c.host == host)
            tx.update(claims, own, disk_mb=disk_mb)
            tx.touch_hosts([host])


def free_mb(db: Reader, host: str) -> int:
    """What is neither claimed nor booked for any time, on the host or the storage that it shares.

    It counts on no lease to end.
    """
    if pool := next(iter(storage_pools.of_hosts(db, [host]).values()), None):
        sharing = hosts.c.storage == pool.id
        return pool.capacity_mb - pool.used_mb - _most_booked_mb(db, sharing)
    own = hosts.c.name == host
    (free,) = db.scalars(sa.select(hosts.c.capacity_disk_mb - hosts.c.used_disk_mb).where(own))
    return int(free) - _most_booked_mb(db, own)


def _most_booked_mb(db: Reader, on: sa.ColumnElement[bool]) -> int:
    times = bookings.c["starts_at", "ends_at"]
    query = sa.select(*times, sa.func.sum(bookings.c.disk_mb)).group_by(*times)
    steps: Counter[float] = Counter()
    for start, end, disk_mb in db.execute(query.where(bookings.c.host == hosts.c.name, on)):
        steps[start] += int(disk_mb)
        if end is not None:
            steps[end] -= int(disk_mb)
    return max(accumulate(steps[at] for at in sorted(steps)), default=0)
