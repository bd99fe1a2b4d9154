"""What a plan foresees for reservations is what a scheduler then does with them."""

from random import Random

import pytest

from hostler.ledger import hosts
from hostler.model.leases import LeaseState
from tests.support import values
from tests.unit.scheduler.leases.conftest import Office


@pytest.mark.parametrize("seed", range(12))
def test_a_drain_names_just_the_reservations_that_disabling_its_host_breaks(site, estate, seed):
    rng, office = Random(seed), Office(site)
    site.add_hosts(*"abc", vcpus=4)
    asked = [
        office.submit(
            start=rng.choice((100, 200)),
            duration=100,
            count=rng.randint(1, 3),
            size=values.flavor(rng.randint(1, 2)),
            group_id=rng.choice((None, estate.group("affinity"), estate.group("anti-affinity"))),
        )
        for _ in range(rng.randint(2, 5))
    ]
    reserved = [lease for lease in asked if lease.state is LeaseState.RESERVED]
    host = office.booked(reserved[0])[0][0]
    failing = {loss.name for loss in estate.plan_service.headroom().hosts.losses}

    foreseen = {each.lease_id for each in estate.drain(host).bookings if each.reason}

    site.ledger.write(lambda tx: hosts.set_disabled(tx, host, True))
    office.serve()
    assert foreseen == {lease.id for lease in reserved if office.get(lease).at_risk}
    assert bool(foreseen) == (host in failing)
