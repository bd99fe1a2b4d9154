"""What users do with their networks, beside whatever their servers are going through."""

from conductor.networking import router_interfaces
from conductor.networking.floating_ips import FLOATING_IPS
from conductor.networking.ports import PORTS
from conductor.networking.routers import GATEWAY, ROUTERS
from conductor.networking.security_group_rules import SECURITY_GROUP_RULES
from conductor.networking.security_groups import SECURITY_GROUPS
from conductor.networking.subnets import SUBNETS
from tests.simulation import actions
from tests.simulation.networking import requests
from tests.simulation.networking.requests import create, delete, one_of, update
from tests.simulation.networking.setting import OWN, PUBLIC

_OF_USERS = "device_owner NOT LIKE 'network:%'"
_ON_OVN = f"{_OF_USERS} AND network_id IN {tuple(OWN.values())}"


def hoard_addresses(world):
    """So that boots find none left, and take at once those that are freed."""
    project = _any_project(world)
    network_id = requests.any_network(world, project)
    made = [create(world, project, PORTS, network_id=network_id) for _ in range(3)]
    world.sleep(0, 10)
    delete(world, project, PORTS, world.random.choice(made))


def change_a_port(world):
    project, random = _any_project(world), world.random
    if world.kernel.chance(0.7):
        project, port_id = _of_a_guest(world)
    else:
        port_id = one_of(world, project, PORTS, _OF_USERS)
    if port_id:
        [(network_id,)] = world.rows("SELECT network_id FROM ports WHERE id = ?", port_id)
        changes = (
            {"fixed_ips": [{"ip_address": requests.any_address(world, network_id)}]},
            {"fixed_ips": []},
            {"mac_address": f"02:00:00:00:00:0{random.randint(1, 2)}"},
            {"admin_state_up": world.kernel.chance(0.5)},
            {"allowed_address_pairs": [{"ip_address": "10.9.0.1"}]},
        )
        update(world, project, PORTS, port_id, **random.choices(changes, (4, 1, 2, 1, 1))[0])


def delete_a_port(world):
    """One that a server has is detached first."""
    project, port_id = _of_a_guest(world)
    if world.kernel.chance(0.5):
        port_id = one_of(world, project, PORTS)
    delete(world, project, PORTS, port_id)


def change_groups(world):
    project = _any_project(world)
    if group_id := create(world, project, SECURITY_GROUPS, name="group"):
        rule = {"direction": "ingress", "remote_group_id": one_of(world, project, SECURITY_GROUPS)}
        create(world, project, SECURITY_GROUP_RULES, security_group_id=group_id, **rule)
        port_id = one_of(world, project, PORTS, _ON_OVN)
        update(world, project, PORTS, port_id, security_group_ids=[group_id])
        world.sleep(0, 8)
        delete(world, project, SECURITY_GROUPS, one_of(world, project, SECURITY_GROUPS))


def float_an_address(world):
    """It may be left on its port, for a delete of that port or its server to find."""
    project, chance = _any_project(world), world.kernel.chance
    world.await_rows(f"SELECT 1 FROM ports WHERE project_id = '{project}' AND {_ON_OVN}")
    port_id = one_of(world, project, PORTS, _ON_OVN)
    create(world, project, FLOATING_IPS, floating_network_id=PUBLIC, port_id=port_id)
    world.sleep(0, 6)
    floating_id = one_of(world, project, FLOATING_IPS)
    if chance(0.4):
        port_id = one_of(world, project, PORTS, _ON_OVN) if chance(0.8) else None
        update(world, project, FLOATING_IPS, floating_id, port_id=port_id)
    elif chance(0.3):
        delete(world, project, FLOATING_IPS, floating_id)
    elif server_id := actions.one_of(
        world, f"id IN (SELECT server_id FROM ports WHERE id = '{port_id}')"
    ):
        actions.destroy(world, server_id)


def replace_a_router(world):
    """A floating IP may be in the way of each step."""
    project, gateway = _any_project(world), {GATEWAY: {"network_id": PUBLIC}}
    subnet_id = one_of(world, project, SUBNETS)
    if old := one_of(world, project, ROUTERS):
        if world.kernel.chance(0.5):
            update(world, project, ROUTERS, old, **{GATEWAY: None})
        rule = "remove_router_interface"
        requests.ask(world, project, rule, router_interfaces.remove, old, subnet_id, "")
        delete(world, project, ROUTERS, old)
    if new := create(world, project, ROUTERS, **gateway):
        rule = "add_router_interface"
        requests.ask(world, project, rule, router_interfaces.add_by_subnet, new, subnet_id)


def _of_a_guest(world):
    """A port's project and its id."""
    found = world.await_rows(
        "SELECT project_id, id FROM ports "
        "WHERE server_id IN (SELECT server_id FROM guests) ORDER BY id"
    )
    return world.random.choice(found or [("project", None)])


def _any_project(world):
    """Mostly that of some server."""
    projects = world.rows("SELECT project_id FROM servers WHERE holds_quota ORDER BY id")
    return world.random.choice([*projects, ("project",)])[0]


# Each with how often it is chosen. They come on top of a theme's own.
ACTIONS = {
    hoard_addresses: 1,
    change_a_port: 2,
    delete_a_port: 2,
    change_groups: 0.7,
    float_an_address: 2,
    replace_a_router: 0.7,
}
