"""Single requests of the Networking API, and the NICs that a boot or an attach asks for."""

from ipaddress import ip_address

from conductor.networking import common
from conductor.networking.ports import PORTS
from conductor.servers.networks import NicRequest
from hostler.model.errors import HostlerError
from tests.simulation.networking.setting import LAN, OWN, PREFIXES, context_of
from tests.support.virtual.kernel import current_process


def ask(world, project, rule, operation, *arguments):
    """Returns None if it failed. Only an admin may change a MAC, or an address on a bridge."""
    caller = world.caller(project, admin=rule == "update_port" and world.kernel.chance(0.7))

    def handle(operations):
        [ledger] = (node.ledger for node in world.conductors if node.process is current_process())
        return operation(context_of(world.conf, ledger, operations, caller, rule), *arguments)

    shown = " ".join(str(each) for each in arguments if not isinstance(each, common.Kind))
    answer = world.request(f"{rule} {shown}", handle)
    return None if isinstance(answer, HostlerError) else answer


def create(world, project, kind, **fields):
    wanted = [fields | {"project_id": project}]
    made = ask(world, project, f"create_{kind.name}", common.create, kind, wanted)
    return made and made[0].id


def update(world, project, kind, id_, **changes):
    if id_:
        ask(world, project, f"update_{kind.name}", common.update, kind, id_, changes, {}, None)


def delete(world, project, kind, id_):
    if id_:
        world.networking.doomed.add(id_)
        ask(world, project, f"delete_{kind.name}", common.delete, kind, id_, None)


def one_of(world, project, kind, condition="1"):
    found = world.rows(
        f"SELECT id FROM {kind.rows.table.name} WHERE project_id = ? AND {condition} ORDER BY id",
        project,
    )
    return world.random.choice(found)[0] if found else None


def any_network(world, project):
    return LAN if world.kernel.chance(0.35) else OWN[project]


def any_address(world, network_id):
    return f"{PREFIXES[network_id]}{world.random.randint(2, 4)}"


def any_nic(world, project):
    """A port that is given, or one that is made, with or without a fixed IP."""
    network_id, chance = any_network(world, project), world.kernel.chance
    if chance(0.3):
        free = one_of(world, project, PORTS, "device_id = ''")
        if port_id := free or create(world, project, PORTS, network_id=network_id):
            return NicRequest(port_id=port_id)
    return NicRequest(
        network_id, ip_address(any_address(world, network_id)) if chance(0.2) else None
    )


def any_nics(world, project, servers):
    """For a boot of so many. A crash case needs its boot to succeed on any host."""
    if world.in_crash_matrix:
        return (NicRequest(OWN[project]),)
    count = world.random.choice((0, 1, 1, 1, 2))
    if servers > 1:
        return tuple(NicRequest(any_network(world, project)) for _ in range(min(count, 1)))
    return tuple(dict.fromkeys(any_nic(world, project) for _ in range(count)))
