"""Silent hosts, and what is being done about each."""

from collections.abc import Collection

import sqlalchemy as sa

from hostler.ledger.records import Records, among, execute_for
from hostler.ledger.schema import counter, fences, hosts, processes
from hostler.ledger.session import Reader, Transaction
from hostler.model.hosts import Fence, FenceStatus, Role
from hostler.model.recovery import ON_HOLD, Recovery

_RECORDS = Records(fences, Fence)
_DELETE = fences.delete().where(among(fences.c.host))
# It has died with the database, and no server can be created until it is forced down.
_SILENT_SINCE_REWIND = sa.exists().where(
    hosts.c.disabled_reason == ON_HOLD,
    counter.c.recovery == Recovery.REWOUND,
    processes.c.role == Role.AGENT,
    processes.c.name == hosts.c.agent,
    processes.c.last_seen < counter.c.began_at,
)
_IN_QUESTION = sa.select(
    *hosts.c["name", "heard", "cut_off", "forced_down"],
    sa.and_(hosts.c.disabled, ~_SILENT_SINCE_REWIND),
).where(sa.or_(~hosts.c.heard, hosts.c.name.in_(sa.select(fences.c.host))))


def get_all(db: Reader) -> dict[str, Fence]:
    return {fence.host: fence for fence in _RECORDS.page(db)}


def statuses(db: Reader) -> dict[str, FenceStatus]:
    """Of the hosts that are silent, or have a row."""
    return {name: FenceStatus(*flags) for name, *flags in db.execute(_IN_QUESTION).all()}


def any_host_is_up(db: Reader) -> bool:
    return db.exists(hosts, heard=True, cut_off=False, forced_down=False)


def save(tx: Transaction, changed: Collection[Fence], ended: Collection[str] = ()) -> None:
    execute_for(tx, _DELETE, [*ended, *(fence.host for fence in changed)])
    _RECORDS.insert(tx, changed)
