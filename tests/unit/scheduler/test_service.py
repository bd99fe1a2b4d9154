import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from hostler.auth.message_keys import ensure_root_keys
from hostler.conf import defaults
from hostler.ledger import hosts, schema, servers
from hostler.model.errors import ConfigError, Unavailable
from hostler.model.hosts import Role
from hostler.rpc.scheduler import SchedulerClient
from scheduler.placement.placer import Placer
from scheduler.service import SchedulerService
from tests.support import values
from tests.support.processes.sealing import controller_bus


def configure(ledger_url, tmp_path):
    ensure_root_keys(tmp_path / "keys")
    return defaults(
        DEFAULT={"transport_url": f"file://{tmp_path}/bus", "host": "scheduler-1"},
        database={"connection": ledger_url},
        identity={"key_repository": str(tmp_path / "keys")},
    )


@pytest.fixture
def service(ledger, ledger_url, tmp_path):
    ledger.write(lambda tx: hosts.report(tx, {"a": ("agent", values.inventory())}))
    running = SchedulerService(configure(ledger_url, tmp_path))
    running.start()
    yield running
    running.stop()


def test_it_announces_itself_and_places_over_the_bus(service, ledger, ledger_url, tmp_path):
    server = values.server()
    ledger.write(lambda tx: servers.add(tx, [server]))
    conf = configure(ledger_url, tmp_path)
    with controller_bus(conf) as bus:
        assert SchedulerClient(bus, 30).place([server.id]) == [server.id]
    with ledger.read() as db:
        assert servers.get_many(db, [server.id])[server.id].host == "a"
        assert [(p.role, p.name) for p in db.execute(schema.processes.select())] == [
            (Role.SCHEDULER, "scheduler-1")
        ]


def test_calls_that_arrive_during_a_batch_share_the_next(service, monkeypatch):
    batches, began, queued = [], threading.Event(), threading.Semaphore(0)
    place, put = Placer.place, service._calls.put

    def held(self, calls):
        batches.append(sorted(calls))
        if not began.is_set():
            began.set()
            assert all(queued.acquire(timeout=30) for _ in range(4))
        return place(self, calls)

    monkeypatch.setattr(Placer, "place", held)
    monkeypatch.setattr(service._calls, "put", lambda call: (put(call), queued.release()))
    with ThreadPoolExecutor(4) as pool:
        first = pool.submit(service.place, ["w"])
        assert began.wait(30)
        assert list(pool.map(service.place, [["x"], ["y"], ["z"]])) == [["x"], ["y"], ["z"]]
    assert first.result() == ["w"]
    assert batches == [[["w"]], [["x"], ["y"], ["z"]]]


def test_a_failed_batch_fails_its_callers_and_not_the_service(service, monkeypatch):
    def fail(self, calls):
        raise Unavailable("The database is away.")

    with monkeypatch.context() as patch:
        patch.setattr(Placer, "place", fail)
        with pytest.raises(Unavailable, match="away"):
            service.place(["x"])
    assert service.place(["x"]) == ["x"]


def test_it_does_not_start_on_a_ledger_without_the_schema(tmp_path):
    service = SchedulerService(configure(f"sqlite:///{tmp_path}/blank.db", tmp_path))
    with pytest.raises(ConfigError, match="hostler db sync"):
        service.start()
    service.stop()
