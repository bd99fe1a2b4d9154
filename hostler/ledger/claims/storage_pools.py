"""The disk that is claimed of each file system that hosts share."""

from collections import Counter
from collections.abc import Collection
from typing import Literal

import sqlalchemy as sa

from hostler.ledger.records import among, rows_for
from hostler.ledger.schema import claims, hosts, moves
from hostler.ledger.session import Reader
from hostler.model.hosts import StoragePool

_OF_HOSTS = sa.select(hosts.c.storage).where(among(hosts.c.name), hosts.c.storage.is_not(None))
_TOTALS = (
    sa.select(
        hosts.c.storage,
        sa.func.count(),
        sa.func.min(hosts.c.capacity_disk_mb),
        sa.func.sum(hosts.c.used_disk_mb),
    )
    .where(among(hosts.c.storage))
    .group_by(hosts.c.storage)
)
_old, _new, _source = claims.alias("old_claim"), claims.alias("new_claim"), hosts.alias("source")
# A resize that changes the disks works on a copy, so only claims of one size share their disks.
_SHARED = (
    sa.select(hosts.c.storage, _new.c.host, _new.c.disk_mb)
    .select_from(moves)
    .join(_old, (_old.c.server_id == moves.c.server_id) & (_old.c.host == moves.c.source))
    .join(_new, (_new.c.server_id == moves.c.server_id) & (_new.c.host != moves.c.source))
    .join(_source, _source.c.name == _old.c.host)
    .join(hosts, (hosts.c.name == _new.c.host) & (hosts.c.storage == _source.c.storage))
    .where(moves.c.ended_at.is_(None), _new.c.disk_mb == _old.c.disk_mb, among(hosts.c.storage))
)


def of_hosts(db: Reader, names: Collection[str]) -> dict[str, StoragePool]:
    return get_many(db, {storage for (storage,) in rows_for(db, _OF_HOSTS, names)})


def get_many(db: Reader, ids: Collection[str]) -> dict[str, StoragePool]:
    shared = shared_disk(db, ids, "storage")
    return {
        storage: StoragePool(storage, count, capacity, int(used) - shared[storage])
        for storage, count, capacity, used in rows_for(db, _TOTALS, ids)
    }


def shared_disk(db: Reader, ids: Collection[str], by: Literal["storage", "host"]) -> Counter[str]:
    """The MiB that both ends of a move claim in these pools, by pool or by destination."""
    shared: Counter[str] = Counter()
    for row in rows_for(db, _SHARED, ids):
        shared[getattr(row, by)] += row.disk_mb
    return shared
