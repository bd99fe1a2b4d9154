import pytest

from hostler.rpc.drivers import broker, inbox, redis_broker
from hostler.rpc.drivers.outbox import Outbox
from tests.support.waiting import PATIENCE


@pytest.fixture(autouse=True)
def short_polls(monkeypatch):
    """Closing a bus waits out a poll for each of its queues."""
    monkeypatch.setattr(broker, "POLL_SECONDS", 0.03)
    monkeypatch.setattr(redis_broker._Transport, "brpop_timeout", 0.03)
    monkeypatch.setattr(inbox, "_RECONNECT_SECONDS", 0.1)


@pytest.fixture
def patient_sends(monkeypatch):
    """A send has only its call's timeout, or under 2 s, so a slow broker passes for a lost one."""
    send_all = Outbox.send_all
    monkeypatch.setattr(
        Outbox, "send_all", lambda outbox, messages, _=None: send_all(outbox, messages, PATIENCE)
    )
