import pytest

from hostler.rpc.drivers.outbox import Outbox
from tests.support.waiting import PATIENCE


@pytest.fixture
def patient_sends(monkeypatch):
    """A send has only its call's timeout, or under 2 s, so a slow broker passes for a lost one."""
    send_all = Outbox.send_all
    monkeypatch.setattr(
        Outbox, "send_all", lambda outbox, messages, _=None: send_all(outbox, messages, PATIENCE)
    )
