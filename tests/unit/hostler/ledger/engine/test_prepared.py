"""A prepared query answers and fails as it does through SQLAlchemy."""

import pytest
import sqlalchemy as sa

from hostler.ledger.engine import bulk, prepared
from hostler.ledger.records import among
from hostler.model.errors import Unavailable
from hostler.model.servers import Task
from tests.unit.hostler.ledger.engine.test_bulk import THINGS, blank, full, tx  # noqa: F401

KEYS = [f"k'%s?{n}" for n in range(9)]


@pytest.mark.parametrize(
    ("condition", "keys"),
    [
        (among(THINGS.c.key), [*KEYS, "blank", "missing"]),
        (among(THINGS.c.key), KEYS[:1]),
        (THINGS.c.flag & (THINGS.c.task == Task.SPAWNING) & among(THINGS.c.key), KEYS[:5]),
        (among(THINGS.c.task) & THINGS.c.most.in_([-1, -2]) & THINGS.c.key.like("k%"), list(Task)),
        (THINGS.c.most < -3, []),
    ],
)
def test_rows_are_the_same(tx, condition, keys):  # noqa: F811
    bulk.insert(tx, THINGS, [*(full(key, n) for n, key in enumerate(KEYS)), blank("blank")])
    query = sa.select(THINGS).where(condition).order_by(THINGS.c.key)

    usual, quick = (prepared.fetch(tx.connection, query, keys) for _ in range(2))

    assert isinstance(usual[0], sa.Row) and not isinstance(quick[0], sa.Row)
    assert repr([row._asdict() for row in quick]) == repr([row._asdict() for row in usual])


def test_a_lost_connection_is_an_outage_and_is_not_used_again(any_ledger):
    query = sa.select(sa.literal(7))
    with pytest.raises(Unavailable), any_ledger.read() as db:
        prepared.fetch(db.connection, query, [])
        db.connection.connection.driver_connection.close()
        prepared.fetch(db.connection, query, [])
    with any_ledger.read() as db:
        assert prepared.fetch(db.connection, query, []) == [(7,)]
