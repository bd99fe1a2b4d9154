"""Which guests a rebooted host may start again."""

import uuid
from collections.abc import Collection

from conductor.lifecycle.events import HostRebooted, MoveHostRebooted
from conductor.lifecycle.transitions import ServerEvent
from hostler.ledger import servers
from hostler.ledger.servers import events, guests
from hostler.ledger.session import Reader
from hostler.model.guests import Power, Registration
from hostler.model.servers import Action, Server, State

_NOT_RUNNING = (Power.OFF, Power.CRASHED)


def happenings(db: Reader, rebooted: Collection[Registration]) -> list[ServerEvent]:
    boots = {r.host: r.boot_id for r in rebooted}
    shown = {(s.server_id, r.host): s.power for r in rebooted for s in r.guests}
    residents = servers.on_hosts(db, boots)
    homes = {(server.id, server.host or ""): server for server in residents if not server.move}
    ends = {(s.id, host) for s in residents if s.move for host in s.move.ends if host in boots}
    ids = {server_id for server_id, _ in homes}
    # A stop may have been carried out, though its answer never came.
    stops = events.requests_for(db, Action.STOP, ids)
    elsewhere = {key[0] for key in guests.that_count(db, ids) if key not in homes}
    return [ServerEvent(server_id, MoveHostRebooted(host)) for server_id, host in sorted(ends)] + [
        ServerEvent(server.id, HostRebooted(power, _request_id(boots[host], server.id)))
        for (_, host), server in homes.items()
        if (power := shown.get((server.id, host))) is not None
        and _was_ended(server, power)
        and (server.id, server.request_id) not in stops
        and server.id not in elsewhere
    ]


def _was_ended(server: Server, power: Power) -> bool:
    """A host's own shutdown may save its guests, as libvirt-guests does."""
    return power in _NOT_RUNNING or (power is Power.SUSPENDED and server.state is State.ACTIVE)


def _request_id(boot_id: str, server_id: str) -> str:
    return f"req-{uuid.uuid5(uuid.NAMESPACE_OID, f'{boot_id} {server_id}')}"
