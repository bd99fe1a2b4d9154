"""Changing the disk of claims, with no scheduler."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from itertools import accumulate

import sqlalchemy as sa

from hostler.ledger.claims import of_servers, storage_pools
from hostler.ledger.engine import bulk
from hostler.ledger.records import among, rows_for
from hostler.ledger.schema import bookings, claims, hosts
from hostler.ledger.session import Reader, Transaction

_SET = (
    claims.update()
    .where(claims.c.server_id == sa.bindparam("server"), claims.c.host == sa.bindparam("on"))
    .values(disk_mb=sa.bindparam("size"))
)
_UNCLAIMED = sa.select(
    hosts.c.name, hosts.c.storage, hosts.c.capacity_disk_mb - hosts.c.used_disk_mb
).where(among(hosts.c.name))
_BOOKED = {
    by: sa.select(hosts.c[by], *bookings.c["starts_at", "ends_at"], sa.func.sum(bookings.c.disk_mb))
    .join_from(bookings, hosts, bookings.c.host == hosts.c.name)
    .where(among(hosts.c[by]))
    .group_by(hosts.c[by], *bookings.c["starts_at", "ends_at"])
    for by in ("name", "storage")
}


def resize(tx: Transaction, sizes: Mapping[tuple[str, str], int]) -> None:
    """MiB by a server's id and its host, for those that have a claim there. It checks no room."""
    growth, rows = Counter[str](), []
    for claim in of_servers(tx, [server_id for server_id, _ in sizes]):
        if (size := sizes.get((claim.server_id, claim.host))) is not None:
            growth[claim.host] += size - claim.amounts.disk_mb
            rows.append({"server": claim.server_id, "on": claim.host, "size": size})
    tx.execute_many(_SET, rows)
    bulk.increase(tx, hosts, "name", [{"name": n, "used_disk_mb": mb} for n, mb in growth.items()])
    tx.touch_hosts(growth)


class FreeDisk:
    """What is neither claimed nor booked for any time, on these hosts or the storage they share.

    It counts on no lease to end.
    """

    def __init__(self, db: Reader, names: Collection[str]) -> None:
        found = rows_for(db, _UNCLAIMED, names)
        self._storage: dict[str, str | None] = {name: storage for name, storage, _ in found}
        pools = storage_pools.get_many(db, set(filter(None, self._storage.values())))
        shared = {id_: pool.capacity_mb - pool.used_mb for id_, pool in pools.items()}
        self._own = _unbooked(db, "name", {name: mb for name, pool, mb in found if not pool})
        self._shared = _unbooked(db, "storage", shared)

    def take(self, host: str, disk_mb: int) -> bool:
        """False, with nothing taken, if less than that is free. Only this object counts it."""
        storage = self._storage[host]
        free, key = (self._shared, storage) if storage else (self._own, host)
        if free[key] < disk_mb:
            return False
        free[key] -= disk_mb
        return True


def _unbooked(db: Reader, by: str, unclaimed: dict[str, int]) -> dict[str, int]:
    steps = defaultdict[str, Counter[float]](Counter)
    for key, start, end, disk_mb in rows_for(db, _BOOKED[by], unclaimed):
        steps[key][start] += int(disk_mb)
        if end is not None:
            steps[key][end] -= int(disk_mb)
    return {
        key: free - max(accumulate(step for _, step in sorted(steps[key].items())), default=0)
        for key, free in unclaimed.items()
    }
