"""Bulk writes store the same, whether rows travel one by one or as JSON."""

import pytest
import sqlalchemy as sa

from hostler.ledger.columns import TABLE_OPTIONS, Choice, Id, LongText, Packed, Time
from hostler.ledger.engine import bulk
from hostler.model.servers import Task

THINGS = sa.Table(
    "things",
    sa.MetaData(),
    sa.Column("key", Id, primary_key=True),
    sa.Column("text", LongText),
    sa.Column("packed", Packed(dict[str, str])),
    sa.Column("task", Choice(Task)),
    sa.Column("at", Time),
    sa.Column("flag", sa.Boolean),
    sa.Column("used", sa.BigInteger),
    sa.Column("most", sa.BigInteger),
    **TABLE_OPTIONS,
)
TEXTS = ["", "null", "'\"\\ %s %(key)s ?1 \n\t", "é😀 ", "[1]", "x" * 70_000]


def full(key, n):
    text = TEXTS[n % len(TEXTS)] if n < 20 else str(n)
    return {
        "key": key,
        "text": text,
        "packed": {text: "\0"},
        "task": Task.SPAWNING,
        "at": 1_800_000_000.1234567 + n / 7,
        "flag": n % 2 == 0,
        "used": 2**60 + n,
        "most": -n,
    }


def blank(key):
    return dict.fromkeys(THINGS.c.keys()) | {"key": key}


def stored(tx):
    return {row.key: row._asdict() for row in tx.execute(sa.select(THINGS))}


@pytest.fixture
def tx(any_ledger):
    with any_ledger.read() as db:
        THINGS.create(db.connection)
    with any_ledger.transaction() as tx:
        yield tx
    with any_ledger.read() as db:
        THINGS.drop(db.connection)


def test_values_arrive_whole_in_batches_of_any_size(tx):
    for count in (1, 3, 12, 1100):
        tx.execute(THINGS.delete())
        keys = [f"k{n}" for n in range(count)]
        rows = [full(key, n) for n, key in enumerate(keys)]
        bystanders = [full("K0", 1), full("k0 ", 2)]
        bulk.insert(tx, THINGS, rows)
        bulk.insert(tx, THINGS, bystanders)
        assert stored(tx) == {row["key"]: row for row in rows + bystanders}

        for new in ([blank(k) for k in keys], [full(k, n + 1) for n, k in enumerate(keys)]):
            overruled, unknown = full("k0", 5), blank("unknown")
            assert bulk.update(tx, THINGS, "key", [overruled, *new, unknown]) == count
            assert stored(tx) == {row["key"]: row for row in new + bystanders}


@pytest.mark.parametrize("count", [1, 12])
def test_a_number_that_is_too_large_is_refused(any_ledger, count):
    rows = [{"key": str(n), "used": 2**63} for n in range(count)]
    with any_ledger.read() as db:
        THINGS.create(db.connection)
    try:
        with pytest.raises(Exception, match=r"(?i)out of range|too large"):
            any_ledger.write(lambda tx: bulk.insert(tx, THINGS, rows))
    finally:
        with any_ledger.read() as db:
            THINGS.drop(db.connection)


def test_an_increase_stops_at_its_limit(tx):
    # Used, the increase, and used afterwards, under a limit of 10.
    cases = [(4, 6, 10), (4, 7, 4), (12, 0, 12), (12, -1, 11), (12, 1, 12)]
    for size in (1, len(cases)):
        tx.execute(THINGS.delete())
        bulk.insert(
            tx, THINGS, [{"key": str(n), "used": c[0], "most": 10} for n, c in enumerate(cases)]
        )
        rows = [{"key": str(n), "used": case[1]} for n, case in enumerate(cases)]
        matched = sum(
            bulk.increase(tx, THINGS, "key", rows[at : at + size], (("used", "most"),))
            for at in range(0, len(rows), size)
        )
        assert matched == 3
        assert [row["used"] for _, row in sorted(stored(tx).items())] == [c[2] for c in cases]
