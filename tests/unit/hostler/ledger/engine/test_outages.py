import sqlite3
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing

import pytest

from hostler.ledger import flavors
from hostler.ledger import ledger as ledger_module
from hostler.ledger.engine import liveness_probe, sqlite
from hostler.ledger.ledger import Ledger
from hostler.ledger.migrations import migrate
from hostler.model.errors import InDoubt, Unavailable
from hostler.runtime import health
from tests.support import values
from tests.support.private_servers import PrivateMariaDB, PrivatePostgreSQL
from tests.support.waiting import until


@pytest.fixture(scope="module", params=[PrivatePostgreSQL, PrivateMariaDB])
def server(request):
    with request.param() as started:
        migrate.upgrade(started.url)
        yield started


@pytest.fixture
def watched(server, monkeypatch):
    monkeypatch.setattr(liveness_probe, "_LOOK_SECONDS", 0.05)
    with closing(Ledger(server.url)) as opened:
        yield opened


def add(tx, names):
    for name in names:
        flavors.add(tx, values.flavor(id=name, name=name))
    return names


def stored(ledger, name):
    with ledger.read() as db:
        return name in flavors.get_many(db, [name])


def test_a_commit_that_a_frozen_server_has_not_answered_is_in_doubt(server, watched, monkeypatch):
    usual = liveness_probe.ANSWER_SECONDS

    def add_and_freeze(tx, names):
        add(tx, names)
        server.freeze()
        monkeypatch.setattr(liveness_probe, "ANSWER_SECONDS", 0.3)  # too short for a live server
        return names

    try:
        with pytest.raises(InDoubt):
            watched.write_batched(add_and_freeze, "doubtful")
        with pytest.raises(Unavailable, match="does not answer") as later:
            watched.write_batched(add, "refused")
    finally:
        monkeypatch.setattr(liveness_probe, "ANSWER_SECONDS", usual)
        server.thaw()
    assert not isinstance(later.value, InDoubt)
    health.wait_for_service(lambda: watched.write(lambda _: None))
    assert not stored(watched, "refused")


def test_a_busy_server_is_not_taken_for_a_frozen_one(server, watched, monkeypatch):
    probes, probe = [], watched.database._probe
    monkeypatch.setattr(watched.database._liveness, "_probe", lambda: probes.append(probe()))
    with closing(Ledger(server.url)) as holder, ThreadPoolExecutor(1) as pool:
        with holder.transaction():
            waiting = pool.submit(watched.write_batched, add, "patient")
            until(lambda: len(probes) >= 2, "the probe to ask")
        assert waiting.result() == "patient"


def test_a_refused_login_is_not_waited_for(server):
    with (
        closing(Ledger(server.url.replace("//hostler@", "//nobody:wrong@"))) as stranger,
        pytest.raises(Unavailable, match="nobody"),
    ):
        health.wait_for_service(lambda: stored(stranger, "any"))


def test_a_write_that_gives_up_waiting_is_never_made(ledger, monkeypatch):
    with monkeypatch.context() as patch, ledger.transaction():
        patch.setattr(ledger_module, "_TURN_WAIT_SECONDS", 0.01)
        with pytest.raises(Unavailable, match="nothing was changed"):
            ledger.write_batched(add, "late")
    ledger.write_batched(add, "next")
    assert not stored(ledger, "late")


def test_another_programs_lock_on_sqlite_is_awaited_off_the_event_loop(
    ledger, ledger_url, monkeypatch
):
    left_the_loop = threading.Event()

    def blocking(function, *arguments):
        left_the_loop.set()
        return function(*arguments)

    monkeypatch.setattr(sqlite, "blocking", blocking)
    with (
        closing(sqlite3.connect(ledger_url.removeprefix("sqlite:///"))) as other,
        ThreadPoolExecutor(1) as pool,
    ):
        other.execute("BEGIN IMMEDIATE")
        waiting = pool.submit(ledger.write_batched, add, "patient")
        until(left_the_loop.is_set, "the writer to wait")
        other.rollback()
        assert waiting.result() == "patient"


def test_a_write_is_begun_or_cancelled_and_never_both():
    begun, cancelled = (ledger_module._Job(print, None, Future()) for _ in range(2))
    assert [begun.begin(), begun.future.cancel(), begun.begin()] == [True, False, True]
    assert [cancelled.future.cancel(), cancelled.begin(), cancelled.begin()] == [True, False, False]
