from contextlib import ExitStack

import pytest

from conductor.ovn.writer import Writer
from hostler import conf
from tests.support.ovn import Central
from tests.support.ovn.rows import Rows


@pytest.fixture
def central():
    with Central() as running:
        yield running


@pytest.fixture
def rows(ledger):
    return Rows(ledger)


@pytest.fixture
def make_writer(ledger, central):
    """One that works only when a test calls `run`."""

    def make(host="conductor-1", **options):
        writer = Writer(
            conf.defaults(DEFAULT={"host": host}, ovn=central.options | options), ledger
        )
        held.callback(writer.close)
        return writer

    with ExitStack() as held:
        yield make


@pytest.fixture
def writer(make_writer):
    return make_writer()
