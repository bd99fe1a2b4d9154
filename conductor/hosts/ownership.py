"""Which agent speaks for a host, whether it still does, and how a host leaves."""

import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple

from oslo_config.cfg import ConfigOpts

from hostler.ledger import aggregates, hosts
from hostler.ledger.backup import rewinds
from hostler.ledger.hosts import ownership, processes
from hostler.ledger.ledger import Ledger
from hostler.ledger.networking import server_ports
from hostler.ledger.servers import guests
from hostler.ledger.session import Reader, Transaction
from hostler.model.errors import Conflict
from hostler.model.guests import HeartbeatReply, OwnershipReply, OwnershipRequest, SeenCommand
from hostler.model.hosts import DEFAULT_CELL, Role

LOG = logging.getLogger(__name__)

_MOST_SERVERS_NAMED = 3


class Heartbeat(NamedTuple):
    agent: str
    identity: str
    cell: str  # whose broker brought it
    latest: Sequence[SeenCommand]


def acquire(tx: Transaction, request: OwnershipRequest, down_time: float) -> OwnershipReply:
    """Gives the agent all of its names, or changes nothing."""
    owner = ownership.of_agents(tx, [request.agent]).get(request.agent)
    if (
        owner
        and owner.identity not in (None, request.identity)
        and (owner.heard or owner.last_seen > tx.now - down_time)
    ):
        return OwnershipReply(_in_use(f"the name {request.agent}", down_time))
    known = ownership.of_hosts(tx, request.hosts)
    others = {name: h for name, h in known.items() if h.identity not in (None, request.identity)}
    for host, other in others.items():
        if other.heard:
            return OwnershipReply(_in_use(f"the host {host}", down_time))
    if objection := _lacking_guests(tx, request, [h for h in others if not others[h].forced_down]):
        return objection
    processes.beat(tx, Role.AGENT, [request.agent])
    ownership.give_agents(tx, [request.agent], request.identity)
    ownership.give_hosts(
        tx, [h for h in known if known[h].identity != request.identity], request.identity
    )
    hosts.mark_unheard(tx, [request.agent], but=set(request.hosts))
    return OwnershipReply()


def heartbeats(tx: Transaction, beats: list[Heartbeat]) -> list[HeartbeatReply]:
    owners = ownership.of_agents(tx, {beat.agent for beat in beats})
    rightful = {
        (agent, identity)
        for agent, identity, *_ in beats
        if agent not in owners or owners[agent].identity in (None, identity)
    }
    believed = [b for b in beats if b.agent in owners and (b.agent, b.identity) in rightful]
    rewinds.check_commands(tx, [c for beat in believed for c in beat.latest])
    behind = processes.beat(tx, Role.AGENT, {agent for agent, _ in rightful})
    # A cell that conductors now know by another name.
    behind |= {a for a, _, cell, _ in beats if a in owners and owners[a].cell not in (None, cell)}
    unknown = ownership.with_unknown_boot(tx)
    # One host's registration ends `behind`, perhaps before the agent has been told of it.
    missed = hosts.unheard(tx, {agent for agent, _ in rightful} - behind)
    return [
        HeartbeatReply(
            register_again=agent in behind,
            hosts_to_register=(*unknown.get((agent, False), ()), *missed.get(agent, ())),
            forced_down=tuple(unknown.get((agent, True), ())),
        )
        if (agent, identity) in rightful
        else HeartbeatReply(refusal=taken_over(f"the name {agent}"))
        for agent, identity, *_ in beats
    ]


class Liveness:
    """One cell's. Silence counts only while this conductor could hear and record a heartbeat."""

    def __init__(
        self, conf: ConfigOpts, ledger: Ledger, ping: Callable[[], None], cell: str = DEFAULT_CELL
    ) -> None:
        self._ledger, self._ping, self._cell = ledger, ping, cell
        self._name: str = conf.host
        self._down_time: float = conf.service_down_time
        # A longer wait between two checks means that this process or the database stood still.
        self._longest_gap: float = (conf.report_interval + self._down_time) / 2
        self._listening_since: float | None = None
        self._last_check = 0.0

    def check(self) -> None:
        """Call this every report interval."""
        since, self._listening_since = self._listening_since, None  # until all of this succeeds
        self._ping()
        with self._ledger.transaction() as tx:
            if self._cell == DEFAULT_CELL:
                processes.beat(tx, Role.CONDUCTOR, [self._name])
            if since is None or tx.now - self._last_check > self._longest_gap:
                since = tx.now
            cutoff = tx.now - self._down_time
            silent = processes.silent_agents(tx, cutoff, self._cell) if since <= cutoff else []
            processes.give_up_on(tx, silent)
            hosts.mark_unheard(tx, silent)
        self._listening_since, self._last_check = since, tx.now
        for agent in silent:
            LOG.warning(
                "Agent %s has been silent for %g s: its hosts are down", agent, self._down_time
            )


def taken_over(what: str) -> str:
    return f"another compute agent has taken over {what}; this one leaves its guests as they are"


def remove_host(tx: Transaction, name: str) -> None:
    """Its leftovers stay, so that it still destroys them if it returns."""
    host = hosts.require(tx, name)
    if host.claims:
        raise Conflict(
            f"Only an empty host's service can be deleted. Servers on {name}, built or not: "
            f"{host.claims}."
        )
    for aggregate_id in aggregates.of_hosts(tx, [name])[name]:
        aggregates.remove_host(tx, aggregate_id, name)
    guests.record(tx, dict.fromkeys(guests.on_hosts(tx, [name])))
    hosts.delete(tx, name)
    server_ports.release_from(tx, name)


def _in_use(what: str, down_time: float) -> str:
    return (
        f"another compute agent is running under {what}. Give this one its own [DEFAULT] host, "
        f"or stop the other and wait {down_time:g} s for it to count as down"
    )


def _lacking_guests(
    db: Reader, request: OwnershipRequest, names: Sequence[str]
) -> OwnershipReply | None:
    """A newcomer that lacks a guest would vouch for its absence, while it ran on elsewhere."""
    residents = hosts.residents(db, names)
    claimed = {host: {each.id for each in some} for host, some in residents.items() if some}
    if not claimed.keys() <= request.guests.keys():
        return OwnershipReply(show=tuple(claimed))
    for host, ids in claimed.items():
        if missing := sorted(ids.difference(request.guests[host])):
            return OwnershipReply(
                f"the host {host} was served from another machine or state_path, and this one "
                f"lacks the guests of {len(missing)} of its servers, such as "
                f"{', '.join(missing[:_MOST_SERVERS_NAMED])}. If they run nowhere, say so with: "
                f"openstack compute service set --down {host} nova-compute"
            )
    return None
