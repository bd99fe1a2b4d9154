import pytest

from conductor.hosts.registration import Registrar
from conductor.lifecycle.transitions import Transitions
from hostler.ledger import hosts
from hostler.ledger.hosts import ownership
from hostler.model.guests import Registration
from tests.support import values


@pytest.mark.parametrize("batches", [[[1], [2], [1]], [[2], [1]], [[2, 1]]])
def test_a_late_registration_changes_nothing(ledger, batches):
    registrar = Registrar(Transitions(max_attempts=1), enable_new_hosts=True)
    sent = {
        n: Registration("a", "agent", values.inventory(vcpus=16 // n), (), "i", f"b{n}", serial=n)
        for n in (1, 2)
    }
    for batch in batches:
        with ledger.transaction() as tx:
            answers = registrar.register(tx, [sent[n] for n in batch])
    assert answers[-1].reply.outdated_by == 2
    with ledger.read() as db:
        assert hosts.get_many(db, ["a"])["a"].inventory == sent[2].inventory
        assert ownership.of_hosts(db, ["a"])["a"].boot_id == "b2"
