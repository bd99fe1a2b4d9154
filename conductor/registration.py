"""Bringing a host up: its inventory, and its guests against the ledger's."""

from collections import defaultdict
from typing import NamedTuple

from conductor.lifecycle.terms import Sighted
from conductor.transitions import Happening, Transitions
from hostler.ledger import addresses, guests, hosts, leftovers, processes, servers
from hostler.ledger.session import Transaction
from hostler.model.guests import Command, Registration, Sighting, Welcome
from hostler.model.hosts import Role
from hostler.model.servers import Server


class Registered(NamedTuple):
    welcome: Welcome
    waiting: list[Server]  # their commands were held back, or lost, while the host was away


class Registrar:
    def __init__(self, transitions: Transitions) -> None:
        self._transitions = transitions

    def register(self, tx: Transaction, registrations: list[Registration]) -> list[Registered]:
        latest = {registration.host: registration for registration in registrations}
        hosts.report(tx, {host: (r.agent, r.inventory) for host, r in latest.items()})
        processes.mark_registered(tx, {r.agent for r in registrations})
        self._transitions.apply(tx, _differences(tx, latest))

        to_destroy: defaultdict[str, list[Command]] = defaultdict(list)
        for command in leftovers.on_hosts(tx, latest):
            to_destroy[command.host].append(command)
        waiting: defaultdict[str | None, list[Server]] = defaultdict(list)
        residents = servers.on_hosts(tx, latest)
        _record_addresses(tx, latest, residents)
        for server in residents:
            if server.task:
                waiting[server.host].append(server)
        return [
            Registered(Welcome(tuple(to_destroy[r.host])), waiting[r.host]) for r in registrations
        ]


def heartbeats(tx: Transaction, agents: list[str]) -> list[bool]:
    """Whether each agent must register its hosts again."""
    behind = processes.beat(tx, Role.AGENT, set(agents))
    return [agent in behind for agent in agents]


def _record_addresses(
    tx: Transaction, registrations: dict[str, Registration], residents: list[Server]
) -> None:
    shown = {
        (s.server_id, host): s.addresses for host, r in registrations.items() for s in r.guests
    }
    here = [server for server in residents if server.nics and server.host in registrations]
    addresses.record_seen(tx, here, {s.id: shown.get((s.id, s.host or ""), ()) for s in here})


def _differences(tx: Transaction, registrations: dict[str, Registration]) -> list[Happening]:
    recorded = guests.on_hosts(tx, registrations)
    seen = {key: Sighting(key[0], None, 0) for key in recorded}
    seen |= {(s.server_id, host): s for host, r in registrations.items() for s in r.guests}
    return [
        Happening(server_id, Sighted(host, sighting))
        for (server_id, host), sighting in seen.items()
        if sighting.power != recorded.get((server_id, host))
    ]
