"""Cutting off a holder of the write lock that PostgreSQL's own timeout misses.

`idle_in_transaction_session_timeout` runs only between statements. A client that freezes within a
pipeline of them, or while it reads a long answer, counts as active and keeps its locks for ever.
"""

import logging

import sqlalchemy as sa

from hostler.ledger.engine.base import IDLE_TRANSACTION_SECONDS, Database
from hostler.ledger.schema import counter

LOG = logging.getLogger(__name__)

CHECK_SECONDS = 1.0

# A backup is slow to read too, but takes a weaker lock than a writer's FOR UPDATE.
_CUT_OFF = sa.text(
    """
    SELECT pid, pg_terminate_backend(pid) FROM pg_stat_activity AS session
    WHERE datname = current_database() AND state = 'active' AND wait_event_type = 'Client'
      AND query_start < now() - make_interval(secs => :seconds)
      AND EXISTS (
        SELECT FROM pg_locks
        WHERE pid = session.pid AND relation = to_regclass(:counter) AND mode = 'RowShareLock'
      )
    """
)


def cut_off_frozen_writer(database: Database, seconds: float = IDLE_TRANSACTION_SECONDS) -> None:
    if database.engine.name != "postgresql":
        return
    with database.connect() as connection:
        for pid, _ in connection.execute(_CUT_OFF, {"seconds": seconds, "counter": counter.name}):
            LOG.warning("Ended database session %d: it held the ledger and stood still", pid)
