"""Silent hosts, and what is being done about each."""

from collections.abc import Collection

import sqlalchemy as sa

from hostler.ledger.rows import Records, among, execute_for
from hostler.ledger.schema import fences, hosts
from hostler.ledger.session import Reader, Transaction
from hostler.model.fences import Fence, Standing

_RECORDS = Records(fences, Fence)
_DELETE = fences.delete().where(among(fences.c.host))
_IN_QUESTION = sa.select(hosts.c.name, *hosts.c[*Standing.__struct_fields__]).where(
    sa.or_(~hosts.c.heard, hosts.c.name.in_(sa.select(fences.c.host)))
)
_A_WELL_HOST = (
    sa.select(hosts.c.id).where(hosts.c.heard, ~hosts.c.cut_off, ~hosts.c.forced_down).limit(1)
)


def get_all(db: Reader) -> dict[str, Fence]:
    return {fence.host: fence for fence in _RECORDS.find(db, _RECORDS.select)}


def standings(db: Reader) -> dict[str, Standing]:
    """Of the hosts that are silent, or have a row."""
    return {name: Standing(*flags) for name, *flags in db.execute(_IN_QUESTION).all()}


def any_host_is_up(db: Reader) -> bool:
    return db.execute(_A_WELL_HOST).first() is not None


def save(tx: Transaction, changed: Collection[Fence], ended: Collection[str] = ()) -> None:
    execute_for(tx, _DELETE, [*ended, *(fence.host for fence in changed)])
    _RECORDS.insert(tx, changed)
