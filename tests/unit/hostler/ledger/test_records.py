"""A lookup by keys, which is prepared, answers and fails as it does through SQLAlchemy."""

import pytest
import sqlalchemy as sa

from hostler.ledger.engine import bulk
from hostler.ledger.records import among, rows_for
from hostler.ledger.schema import counter
from hostler.model.errors import Unavailable
from hostler.model.servers import Task
from tests.unit.hostler.ledger.engine.test_bulk import THINGS, blank, full, tx  # noqa: F401

OTHER = THINGS.alias()
KEYS = [f"k'%s?{n}" for n in range(9)]


def described(rows):
    """With the names and the types of their values."""
    return repr([row._asdict() for row in rows])


@pytest.mark.parametrize(
    ("condition", "keys"),
    [
        (among(THINGS.c.key), [*KEYS, "blank", "missing"]),
        (among(THINGS.c.key), KEYS[:1]),
        (THINGS.c.flag & (THINGS.c.task == Task.SPAWNING) & among(THINGS.c.key), KEYS[:5]),
        (among(THINGS.c.task) & THINGS.c.most.in_([-1, -2]) & THINGS.c.key.like("k%"), list(Task)),
        (THINGS.c.key.in_(sa.select(OTHER.c.key).where(among(OTHER.c.key))), KEYS[:3]),
    ],
)
def test_rows_are_the_same(tx, condition, keys):  # noqa: F811
    bulk.insert(tx, THINGS, [*(full(key, n) for n, key in enumerate(KEYS)), blank("blank")])
    query = sa.select(THINGS).where(condition).order_by(THINGS.c.key)

    usual = tx.execute(query, {"keys": keys}).all()
    one_by_one = [row for key in keys for row in rows_for(tx, query, [key])]

    assert usual and described(rows_for(tx, query, keys)) == described(usual)
    assert described(sorted(one_by_one, key=usual.index)) == described(usual)


def test_a_lost_connection_is_an_outage_and_is_not_used_again(any_ledger):
    query = sa.select(sa.literal(7)).where(among(counter.c.id))
    with pytest.raises(Unavailable), any_ledger.read() as db:
        rows_for(db, query, [1])
        db.connection.connection.driver_connection.close()
        rows_for(db, query, [1])
    with any_ledger.read() as db:
        assert rows_for(db, query, [1]) == [(7,)]
