"""What work costs SQLite, in steps of its virtual machine, which no load can change."""

from contextlib import contextmanager

import sqlalchemy as sa


@contextmanager
def steps_of(ledger):
    steps = []

    def count(connection, *_):
        connection.set_progress_handler(lambda: steps.append(None), 1)

    sa.event.listen(ledger.database.engine, "checkout", count)
    yield steps
    sa.event.remove(ledger.database.engine, "checkout", count)
    ledger.database.engine.dispose()
