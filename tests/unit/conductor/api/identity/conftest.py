import pytest

from tests.support.accounts import CHEAP_HASHES


@pytest.fixture(autouse=True)
def cheap_hashes(monkeypatch):
    monkeypatch.setattr(*CHEAP_HASHES)
