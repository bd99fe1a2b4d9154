from contextlib import ExitStack
from functools import partial

import pytest

from conductor.ovn import audit
from conductor.ovn.writer import Writer
from hostler import conf
from tests.support.ovn import Central
from tests.support.ovn.rows import Rows
from tests.support.samples.certificates import Authority


@pytest.fixture
def central():
    with Central() as running:
        yield running


@pytest.fixture
def secure(tmp_path):
    """The servers, and the options that reach them."""
    with Central(authority := Authority(tmp_path)) as central:
        cert, key = authority.issue("conductor")
        files = {"ca_file": authority.file, "cert_file": cert, "key_file": key}
        yield central, central.options | {name: str(path) for name, path in files.items()}


@pytest.fixture
def rows(ledger):
    return Rows(ledger)


@pytest.fixture
def later(ledger):
    """Makes the ledger's clock jump ahead."""

    def jump(seconds):
        clock = ledger.clock
        ledger.clock = lambda: clock() + seconds

    return jump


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


@pytest.fixture
def differences(ledger, central):
    """Between the ledger and the northbound database, in flight or not."""
    return partial(audit._differences, conf.defaults(ovn=central.options), ledger)
