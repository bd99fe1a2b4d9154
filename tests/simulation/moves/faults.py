"""What goes wrong in the seeds that have moves."""

from tests.simulation import faults
from tests.simulation.moves import coverage
from tests.simulation.moves.fault_trigger import FaultTrigger
from tests.support import crash_table
from tests.support.virtual.kernel import Wakeup


def crash_in_a_step(world):
    if struck := _in_some_step(world, crash_table.VICTIMS, lambda node: node.kill()):
        world.sleep(0, world.random.choice((1, 30)))
        struck[0].revive()


def reboot_an_end(world):
    if struck := _in_some_step(world, ("source", "destination"), faults.power_off):
        world.sleep(1, 25)
        faults.restore_power(struck[0])


def fence_an_end(world):
    if struck := _in_some_step(world, ("source", "destination"), faults.power_off):
        faults.force_down_for_a_while(world, *struck)


def _in_some_step(world, victims, strike):
    """Returns the node that was struck and the move's host there, if a move came in time."""
    random, struck, done = world.random, [], Wakeup()
    victim, spared = random.choice(victims), iter(range(random.randrange(8)))

    def at_each_step(server):
        nodes = coverage.nodes_of(world, server.move, victim)
        if not struck and next(spared, None) is None and nodes:
            struck.extend((random.choice(nodes), getattr(server.move, victim, None)))
            strike(struck[0])
            done.fire()
        return True

    trigger = FaultTrigger(world, at_each_step)
    done.wait(25)
    trigger.end()
    return struck


# Forcing a host down vouches that its guests have stopped. With moves, a lie would run one twice.
FAULTS = {f: n for f, n in faults.FAULTS.items() if f is not faults.force_down_a_living_host}
FAULTS |= {faults.crash: 2, crash_in_a_step: 5, reboot_an_end: 3, fence_an_end: 4}
