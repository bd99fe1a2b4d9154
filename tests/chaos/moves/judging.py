"""What must hold of a voyage. Each function yields a message for each breach."""

from hostler.ledger import moves, servers
from hostler.model.guests import Power
from hostler.model.moves import SUCCEEDED
from tests.chaos.moves.voyages import LARGE, SMALL


def _copies(voyage):
    """Each server's power by host. Hosts are read in turn, so until two readings agree."""
    last = None
    while (found := {host: each.guests() for host, each in voyage.hypervisors.items()}) != last:
        last = found
    return {
        id_: {host: guests[id_] for host, guests in found.items() if id_ in guests}
        for id_ in voyage.ids
    }


def at_any_time(voyage):
    for server_id, copies in _copies(voyage).items():
        if not copies:
            yield f"{voyage}: {server_id} has no guest on any host"
        if list(copies.values()).count(Power.RUNNING) > 1:
            yield f"{voyage}: {server_id} runs twice, as {copies}"


def at_the_end(voyage):
    """The crashes have changed no outcome, and each guest is on its server's host alone."""
    way, copies = voyage.way, _copies(voyage)
    with voyage.plane.ledger.read() as db:
        found = servers.get_many(db, voyage.ids)
        made = {id_: moves.of_server(db, id_) for id_ in voyage.ids}
    every = [move for each in made.values() for move in each]
    if [move.status for move in every] != [way.ending] * way.moves:
        yield f"{voyage}: its moves ended as {[(m.status, m.fault) for m in every]}"
    if any(m.shared != (voyage.storage == "shared" or m.source == m.destination) for m in every):
        yield f"{voyage}: a move mistook its storage"
    for server_id, server in found.items():
        went = bool(made[server_id]) and way.ending in SUCCEEDED
        host = voyage.destination if went else voyage.source
        # The API leaves an evacuated server stopped. A drain does not.
        power = Power.OFF if way.stopped or voyage.kind == "evacuation" else Power.RUNNING
        flavor = voyage.plane.flavor(LARGE if went and voyage.kind.startswith("resize") else SMALL)
        shown = (server.host, server.power, server.spec.flavor.id, server.task)
        if shown != (host, power, flavor, None):
            yield f"{voyage}: {server_id} shows {shown}, and not {(host, power, flavor)}"
        if copies[server_id] != {host: power}:
            yield f"{voyage}: {server_id} has the guests {copies[server_id]}"
        for name, hypervisor in voyage.hypervisors.items():
            if hypervisor.expects(server_id):
                yield f"{voyage}: {name} still expects {server_id}"
