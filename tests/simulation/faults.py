"""What goes wrong. A fault is a task of its own, which ends what it began."""

from hostler.model.errors import Conflict
from hostler.model.guests import Power
from tests.support.virtual.kernel import Wakeup


def crash(world):
    node = world.random.choice(world.nodes)
    _at_some_step(world, node, node.kill)
    world.sleep(0, world.random.choice((1, 30)))
    node.revive()


def freeze(world):
    node = world.random.choice(world.nodes)

    def stop():
        node.process.frozen_until = world.kernel.now + world.kernel.disturb(seconds)

    seconds = world.random.uniform(1, 30)
    _at_some_step(world, node, stop)


def partition(world):
    _cut_off(world, [world.random.choice(world.nodes)])


def broker_outage(world):
    world.network.lose_queues()
    _cut_off(world, world.nodes)


def database_outage(world):
    world.database.down_until = world.kernel.now + world.kernel.disturb(world.random.uniform(1, 25))


def reboot(world):
    node = world.random.choice(world.agents)
    if world.kernel.chance(0.5):  # in good order: the guests stop while the agent looks on
        for hypervisor in node.hypervisors.values():
            hypervisor.going_down = True
            hypervisor.power_off()
        world.sleep(0, 10)
    cut_power(world, node)
    world.sleep(1, 25)
    restore_power(node)


def fence(world):
    """A machine dies, is forced down, and comes back before or after that is lifted."""
    node = world.random.choice(world.agents)
    cut_power(world, node)
    force_down_for_a_while(world, node, world.random.choice(list(node.hypervisors)))


def force_down_for_a_while(world, node, host):
    force_down(world, host, True)
    world.kernel.after(world.kernel.disturb(world.random.uniform(1, 20)), restore_power, node)
    world.sleep(1, 20)
    force_down(world, host, False)


def force_down_a_living_host(world):
    host = world.random.choice(list(world.hypervisors))
    force_down(world, host, True)
    world.sleep(1, 20)
    force_down(world, host, False)


def blackout(world):
    """Every service is down, so whatever falls due must wait for their return."""
    for node in world.nodes:
        node.kill()
    world.sleep(1, 20)
    for node in world.nodes:
        node.revive()


def guest_changes_power(world):
    """Guests shut down or crash, and may be started by hand. Each change is a report to be lost."""
    guests = [(h, server_id) for h in world.hypervisors.values() for server_id in h.domains]
    guests = [(h, id_) for h, id_ in guests if h.domains[id_].power is not Power.SUSPENDED]
    guests = world.random.sample(guests, min(len(guests), world.random.randint(1, 4)))
    for hypervisor, server_id in guests:
        hypervisor.set_power(server_id, world.random.choice((Power.OFF, Power.CRASHED)))
    world.sleep(0, 12)
    pools = world.disks.pools
    for hypervisor, server_id in guests:
        # A guest that is started by hand as its lease is suspended takes room that nobody gave it.
        # A copy that a move has left, or will leave, would run beside the real one.
        # An offload cannot know of a guest that has run and stopped again between two reports.
        is_free = hypervisor.powered and world.rows(
            "SELECT 1 FROM servers JOIN hosts ON hosts.name = host WHERE servers.id = ? "
            "AND host = ? AND lease_id IS NULL AND move IS NULL AND shelf IS NULL "
            "AND NOT forced_down",
            *(server_id, hypervisor.name),
        )
        # A delete on the other end of a move may have taken its shared disk.
        can_start = server_id in hypervisor.domains and server_id in pools[hypervisor.pool]
        if can_start and is_free and world.kernel.chance(0.7):
            hypervisor.set_power(server_id, Power.RUNNING)


def _at_some_step(world, node, strike):
    """Steps come in bursts, so counting them finds the middle of an operation. Time would not."""
    struck, done = [], Wakeup()

    def strike_once():
        if not struck:
            struck.append(True)
            strike()
            done.fire()

    node.process.at_step(world.random.randrange(60), strike_once)
    done.wait(10)
    strike_once()


def _cut_off(world, nodes):
    for node in nodes:
        world.kernel.note(node.name, "is cut off")
        world.network.cut_off(node.name)
    world.sleep(1, 30)
    for node in nodes:
        world.kernel.note(node.name, "is reconnected")
        world.network.reconnect(node.name)


def cut_power(world, node):
    _at_some_step(world, node, lambda: power_off(node))


def power_off(node):
    node.kill()
    for hypervisor in node.hypervisors.values():
        hypervisor.powered = False
        hypervisor.power_off()


def restore_power(node):
    for hypervisor in node.hypervisors.values():
        hypervisor.boot()
    node.revive()


def force_down(world, host, forced):
    label = f"{'force-down' if forced else 'force-up'} {host}"
    while isinstance(
        world.insist(label, lambda operations: operations.hosts.set_forced_down(host, forced)),
        Conflict,
    ):
        world.sleep(1, 3)  # for its evacuations


# Each with how often it is chosen.
FAULTS = {
    crash: 6,
    freeze: 1,
    partition: 2,
    broker_outage: 0.5,
    database_outage: 0.5,
    blackout: 0.5,
    reboot: 1.5,
    fence: 1.5,
    force_down_a_living_host: 1,
    guest_changes_power: 3,
}

# Chances that hold all through a run's stormy part: whose they are, their name, and the most that
# they may be. Each run leaves some at 0, since one constant failure hides the others' races.
HAZARDS = [
    (lambda world: [world.network], "drop_chance", 0.25),
    (lambda world: [world.network], "repeat_chance", 0.4),
    (lambda world: [world.network], "delay_chance", 0.3),
    (lambda world: [world.kernel], "lag_chance", 0.01),
    (lambda world: [world.database], "failure_chance", 0.05),
    (lambda world: world.hypervisors.values(), "failure_chance", 0.25),
    (lambda world: world.hypervisors.values(), "slow_chance", 0.1),
]
