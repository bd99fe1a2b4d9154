"""Writers that freeze where a database's idle timeout does not look."""

import time
from contextlib import closing

import pytest

from hostler.ledger.engine import postgresql
from hostler.ledger.engine.base import IDLE_TRANSACTION_SECONDS
from hostler.ledger.ledger import Ledger
from tests.support.waiting import until

# Set any sooner, it could end the session between the statements that lead up to the freeze.
_SHORTEN_TIMEOUT = b"SELECT set_config('idle_in_transaction_session_timeout', '400', false)"


def _answer_unread(connection):
    connection.send_query(
        _SHORTEN_TIMEOUT + b"; SELECT repeat('x', 1000) FROM generate_series(1, 100000)"
    )


def _pipeline_unfinished(connection):
    connection.enter_pipeline_mode()
    connection.send_query_params(_SHORTEN_TIMEOUT, None)
    connection.send_flush_request()


@pytest.mark.parametrize("freeze", [_answer_unread, _pipeline_unfinished])
def test_postgresql_loses_a_frozen_writer_and_keeps_a_slow_reader(postgresql_url, freeze):
    import psycopg

    url = postgresql_url.replace("+psycopg", "")
    with (
        closing(Ledger(postgresql_url)) as ledger,
        closing(psycopg.connect(url)) as writer,
        closing(psycopg.connect(url)) as reader,
    ):
        for client, lock in ((reader, ""), (writer, "FOR UPDATE")):
            client.execute(f"SELECT revision FROM counter {lock}")
            froze_at = time.monotonic()
            freeze(client.pgconn)
            client.pgconn.flush()

        def connected():
            with ledger.database.connect() as db:
                pids = set(db.exec_driver_sql("SELECT pid FROM pg_stat_activity").scalars())
            return [client for client in (writer, reader) if client.pgconn.backend_pid in pids]

        until(
            lambda: (
                postgresql.cut_off_frozen_writer(ledger.database, 1.5) or writer not in connected()
            ),
            "a cut",
        )
        assert time.monotonic() - froze_at > 0.8  # PostgreSQL's own timeout did not do it
        ledger.write(lambda _: None)
        assert connected() == [reader]


def test_mariadb_is_told_to_drop_a_client_that_freezes_in_a_statement(mariadb_url):
    with closing(Ledger(mariadb_url)) as ledger, ledger.database.connect() as db:
        timeouts = db.exec_driver_sql("SELECT @@net_read_timeout, @@net_write_timeout").one()
    assert timeouts == (IDLE_TRANSACTION_SECONDS,) * 2
