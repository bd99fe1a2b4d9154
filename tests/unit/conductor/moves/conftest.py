import pytest

from tests.unit.conductor.moves.bench import MoveBench


@pytest.fixture
def bench(ledger):
    """Unless a test has said otherwise, it must leave nothing for an audit to find."""
    bench = MoveBench(ledger)
    bench.violations = []
    yield bench
    assert bench.check_at_rest() == bench.violations
