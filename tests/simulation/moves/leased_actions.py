"""What is done in the seeds whose moving servers have leases, which end or are preempted."""

from hostler.model.leases import LeaseKind, Terms
from tests.simulation import actions
from tests.simulation.leases import actions as lease_actions
from tests.simulation.moves import actions as move_actions
from tests.simulation.setting import FLAVORS, LARGE


def lease_for_a_while(world):
    terms = Terms(duration=world.random.uniform(10, 40), preemptible=world.kernel.chance(0.7))
    lease_actions.submit(world, terms, world.random.choice((FLAVORS[0], FLAVORS[2], LARGE, LARGE)))


def preempt_a_mover(world):
    if actions.await_one(world, "move NOT NULL AND lease_id NOT NULL"):
        random = world.random
        start = world.kernel.now + random.uniform(3, 8)
        terms = Terms(kind=LeaseKind.RESERVATION, start=start, duration=random.uniform(3, 10))
        lease_actions.submit(world, terms, LARGE, random.randint(3, 5))


# Each with how often it is chosen.
ACTIONS = move_actions.ACTIONS | {
    move_actions.resize: 0.5,
    preempt_a_mover: 4,
    lease_actions.queue: 1,
    lease_actions.reserve: 1,
    lease_actions.cancel: 1,
}
OPENINGS = {lease_for_a_while: 4, lease_actions.crowd_out: 1}
