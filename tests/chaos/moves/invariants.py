"""What must hold of a scenario. Each function yields a message for each breach."""

from hostler.ledger import moves, servers
from hostler.model.guests import Power
from hostler.model.moves import SUCCEEDED
from tests.chaos.moves.scenarios import LARGE, SMALL


def _copies(scenario):
    """Each server's power by host. Hosts are read in turn, so until two readings agree."""
    last = None
    while (found := {host: each.guests() for host, each in scenario.hypervisors.items()}) != last:
        last = found
    return {
        id_: {host: guests[id_] for host, guests in found.items() if id_ in guests}
        for id_ in scenario.ids
    }


def at_any_time(scenario):
    for server_id, copies in _copies(scenario).items():
        if not copies:
            yield f"{scenario}: {server_id} has no guest on any host"
        if list(copies.values()).count(Power.RUNNING) > 1:
            yield f"{scenario}: {server_id} runs twice, as {copies}"


def at_the_end(scenario):
    """The crashes have changed no outcome, and each guest is on its server's host alone."""
    move_kind, copies = scenario.move_kind, _copies(scenario)
    with scenario.plane.ledger.read() as db:
        found = servers.get_many(db, scenario.ids)
        made = {id_: moves.of_server(db, id_) for id_ in scenario.ids}
    every = [move for each in made.values() for move in each]
    if [move.status for move in every] != [move_kind.ending] * move_kind.moves:
        yield f"{scenario}: its moves ended as {[(m.status, m.fault) for m in every]}"
    if any(m.shared != (scenario.storage == "shared" or m.source == m.destination) for m in every):
        yield f"{scenario}: a move mistook its storage"
    for server_id, server in found.items():
        went = bool(made[server_id]) and move_kind.ending in SUCCEEDED
        host = scenario.destination if went else scenario.source
        # The API leaves an evacuated server stopped. A drain does not.
        power = Power.OFF if move_kind.stopped or scenario.kind == "evacuation" else Power.RUNNING
        flavor = scenario.plane.flavor(
            LARGE if went and scenario.kind.startswith("resize") else SMALL
        )
        shown = (server.host, server.power, server.spec.flavor.id, server.task)
        if shown != (host, power, flavor, None):
            yield f"{scenario}: {server_id} shows {shown}, and not {(host, power, flavor)}"
        if copies[server_id] != {host: power}:
            yield f"{scenario}: {server_id} has the guests {copies[server_id]}"
        for name, hypervisor in scenario.hypervisors.items():
            if hypervisor.expects(server_id):
                yield f"{scenario}: {name} still expects {server_id}"
