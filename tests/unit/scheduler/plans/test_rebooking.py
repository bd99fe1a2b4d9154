"""What a plan foresees for reservations is what a scheduler then does with them."""

from random import Random

import pytest

from hostler.ledger import hosts
from hostler.model.leases import LeaseState
from tests.support import values
from tests.support.manual import add_group
from tests.unit.scheduler.leases.steps import bookings_of, get_lease, serve_leases, submit_lease
from tests.unit.scheduler.plans.steps import propose_drain
from tests.unit.scheduler.steps import add_hosts


@pytest.mark.parametrize("seed", range(12))
def test_a_drain_names_just_the_reservations_that_disabling_its_host_breaks(cloud, seed):
    rng = Random(seed)
    add_hosts(cloud, *"abc", vcpus=4)
    asked = [
        submit_lease(
            cloud,
            start=rng.choice((100, 200)),
            duration=100,
            count=rng.randint(1, 3),
            size=values.flavor(rng.randint(1, 2)),
            group_id=rng.choice(
                (None, add_group(cloud, "affinity"), add_group(cloud, "anti-affinity"))
            ),
        )
        for _ in range(rng.randint(2, 5))
    ]
    reserved = [lease for lease in asked if lease.state is LeaseState.RESERVED]
    host = bookings_of(cloud, reserved[0])[0][0]
    failing = {loss.name for loss in cloud.placer.plan_service().headroom().hosts.losses}

    predicted = {each.lease_id for each in propose_drain(cloud, host).bookings if each.reason}

    cloud.ledger.write(lambda tx: hosts.set_disabled(tx, host, True))
    serve_leases(cloud)
    assert predicted == {lease.id for lease in reserved if get_lease(cloud, lease).at_risk}
    assert bool(predicted) == (host in failing)
