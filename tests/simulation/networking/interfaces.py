"""Attaching and detaching, and what may overtake or follow either."""

from ipaddress import ip_address

from conductor.networking.ports import PORTS
from conductor.servers.networks import NicRequest
from hostler.model.guests import Operation
from tests.simulation import actions, faults
from tests.simulation.moves import actions as moves
from tests.simulation.networking import requests
from tests.simulation.shelves import actions as shelves

_PLUGGABLE = "state IN ('active', 'stopped', 'paused', 'shelved_offloaded') AND task IS NULL"
_ON_A_HOST = f"{_PLUGGABLE} AND host NOT NULL"


def replug(world):
    """Now and then the guest will not let go, which chance seldom brings about."""
    chance = world.kernel.chance
    if server_id := actions.await_one(world, _PLUGGABLE if chance(0.8) else "holds_quota"):
        if chance(0.7):
            attach(world, server_id)
            world.sleep(0, 4)
        if chance(0.3):
            world.stuck.add(server_id)
        if chance(0.8):
            detach(world, server_id)
        world.sleep(0, 6)
        world.stuck.discard(server_id)


def overtake_a_plug(world):
    """By a delete, which may fail."""
    if server_id := _begin_either(world):
        if world.kernel.chance(0.7):
            world.stuck.add(server_id)
        actions.destroy(world, server_id)
        shelves.await_idle(world, server_id)
        world.stuck.discard(server_id)
        actions.act(world, server_id, Operation.HARD_REBOOT)


def outlive_a_server(world):
    """It is deleted while its host is forced down, and another then wants its addresses."""
    with_ports = f"{_ON_A_HOST} AND id IN (SELECT server_id FROM ports)"
    if server_id := actions.await_one(world, with_ports):
        host = moves.host_of(world, server_id)
        wanted = tuple(
            NicRequest(port.network_id, ip_address(fixed.ip_address))
            for port in world.networking.ports.values()
            if port.server_id == server_id
            for fixed in port.fixed_ips
        )
        world.network.cut_off(agent := world.agent_of(host).name)
        faults.force_down(world, host, True)
        actions.destroy(world, server_id)
        actions.create_so_many(world, 1, None, networks=wanted)
        world.sleep(2, 8)
        world.network.reconnect(agent)
        faults.force_down(world, host, False)


def evacuate_a_plug(world):
    """The lost host keeps a guest with the NICs of that moment."""

    def rescue(world, host):
        moves.evacuate_each(world, host)
        detach(world, server_id)
        actions.create(world)

    if (server_id := _begin_either(world)) and (host := moves.host_of(world, server_id)):
        moves.lose(world, host, rescue)


def replug_and_move(world):
    if server_id := _begin_either(world):
        shelves.await_idle(world, server_id)
        if world.kernel.chance(0.6):
            moves.move_live(world, server_id)
        else:
            moves.migrate(world)


def replug_on_a_shelf(world):
    if server_id := actions.await_one(world, _ON_A_HOST):
        for step in shelves.shelve, shelves.offload, _either, shelves.unshelve:
            step(world, server_id)
            shelves.await_idle(world, server_id)


def attach(world, server_id, nic=None):
    project = _project_of(world, server_id)
    caller, nic = world.caller(project), nic or requests.any_nic(world, project)
    return world.request(
        f"attach {server_id} {nic}", lambda to: to.interfaces.begin_attach(caller, server_id, nic)
    )


def detach(world, server_id):
    caller = world.caller(project := _project_of(world, server_id))
    port_id = requests.one_of(world, project, PORTS, f"server_id = '{server_id}'")
    return port_id and world.request(
        f"detach {server_id} {port_id}",
        lambda to: to.interfaces.begin_detach(caller, server_id, port_id),
    )


def _either(world, server_id):
    world.random.choice((attach, detach))(world, server_id)


def _begin_either(world):
    if server_id := actions.await_one(world, _ON_A_HOST):
        _either(world, server_id)
        world.sleep(0, 2)
    return server_id


def _project_of(world, server_id):
    return world.rows("SELECT project_id FROM servers WHERE id = ?", server_id)[0][0]


# Each with how often it is chosen. With moves, only a dead host may be forced down.
_ALWAYS = {replug: 4, overtake_a_plug: 1}
WITHOUT_MOVES = _ALWAYS | {outlive_a_server: 1}
WITH_MOVES = _ALWAYS | {evacuate_a_plug: 1.5, replug_and_move: 2, replug_on_a_shelf: 1}
