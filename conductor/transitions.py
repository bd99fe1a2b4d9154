"""Running the lifecycle's transitions against the ledger, many to a transaction."""

from collections import defaultdict
from typing import NamedTuple, assert_never

from conductor import metrics
from conductor.leases import following
from conductor.lifecycle import table
from conductor.lifecycle.terms import (
    Answered,
    CountBuild,
    Dismissed,
    LeaveBehind,
    Preempted,
    RecordGuest,
    ReleaseClaim,
    Requested,
    ShrinkClaim,
    Sighted,
    Situation,
    Step,
    Stimulus,
)
from hostler.ledger import (
    addresses,
    claims,
    events,
    guests,
    hosts,
    leftovers,
    quotas,
    seeds,
    servers,
    tenures,
)
from hostler.ledger.session import Transaction
from hostler.model.errors import HostlerError, NotFound
from hostler.model.guests import Command, Outcome, Power, Verb
from hostler.model.quotas import Usage
from hostler.model.resources import Amounts, Claim
from hostler.model.servers import Event, Server
from hostler.rpc import agent_versions

_ASKING = (Requested, Preempted, Dismissed)


class Happening(NamedTuple):
    server_id: str
    stimulus: Stimulus


class Transitions:
    def __init__(self, max_attempts: int) -> None:
        self._max_attempts = max_attempts

    def apply(
        self, tx: Transaction, happenings: list[Happening]
    ) -> list[Server | HostlerError | None]:
        """Each answer is the server if it has a new task to be sent, or a request's refusal."""
        current = servers.get_many(tx, {happening.server_id for happening in happenings})
        usual = Situation(now=tx.now, max_attempts=self._max_attempts)
        cut_off = Situation(now=tx.now, max_attempts=self._max_attempts, host_forced_down=True)
        asked_of = _hosts_asked(tx, happenings, current)
        writes = _Writes()
        answers: list[Server | HostlerError | None] = []
        for server_id, stimulus in happenings:
            server = current.get(server_id)
            if isinstance(stimulus, Answered) and not (
                server and table.awaits(server, stimulus.outcome)
            ):
                writes.unawaited.append(stimulus.outcome)
            if server is None:
                answers.append(_for_unknown_server(server_id, stimulus, writes))
                continue
            host = asked_of.get(server.host or "")
            try:
                step = table.step(server, stimulus, cut_off if host and host.forced_down else usual)
                if host and step.server.task and isinstance(stimulus, Requested):
                    _check_understood(host, stimulus.verb, server_id)
            except HostlerError as refusal:
                answers.append(refusal)
                continue
            writes.add(server, step)
            if isinstance(stimulus, Sighted) and stimulus.host == server.host:
                writes.shown[server_id] = stimulus.sighting.addresses
            current[server_id] = after = step.server
            answers.append(after if after.task and after.generation != server.generation else None)
        addresses.record_seen(tx, [current[server_id] for server_id in writes.shown], writes.shown)
        writes.store(tx)
        return answers


def impose(tx: Transaction, before: Server, step: Step) -> None:
    """Store a step that is a repair's, and not the table's."""
    writes = _Writes()
    writes.add(before, step)
    writes.store(tx)


def _hosts_asked(
    tx: Transaction, happenings: list[Happening], current: dict[str, Server]
) -> dict[str, tenures.HostTenure]:
    asked = (current.get(h.server_id) for h in happenings if isinstance(h.stimulus, _ASKING))
    return tenures.of_hosts(tx, {s.host for s in asked if s and s.host})


def _check_understood(host: tenures.HostTenure, verb: Verb, server_id: str) -> None:
    needed = agent_versions.VERBS[verb]
    agent_versions.require(host.agent_version, needed, f"{verb} server {server_id}")


def _for_unknown_server(server_id: str, stimulus: Stimulus, writes: "_Writes") -> NotFound | None:
    if isinstance(stimulus, Requested):
        return NotFound(f"Instance {server_id} could not be found.")
    if isinstance(stimulus, Sighted):
        writes.guests[server_id, stimulus.host] = stimulus.sighting.power
    return None


class _Writes:
    """The effects of many steps, gathered so that each table is written once."""

    def __init__(self) -> None:
        self.guests: dict[tuple[str, str], Power | None] = {}
        self.unawaited: list[Outcome] = []
        self.shown: dict[str, addresses.Pairs] = {}
        self._servers: dict[str, Server] = {}
        self._rebuilt: dict[str, Server] = {}
        self._events: list[Event] = []
        self._released: list[tuple[str, str]] = []
        self._shrunk: list[Claim] = []
        self._leased: list[following.Change] = []
        self._left_behind: list[Command] = []
        self._built_on: set[str] = set()
        self._failed_on: list[str] = []
        self._refunds: defaultdict[quotas.Owner, Usage] = defaultdict(Usage)

    def add(self, before: Server, step: Step) -> None:
        server = step.server
        if server is not before:
            self._servers[server.id] = server
            if server.lease_id:
                self._leased.append(following.Change(before, server))
            else:
                metrics.time_build(before, server)
        if server.rebuild is not before.rebuild or server.spec is not before.spec:
            self._rebuilt[server.id] = server
        if before.holds_quota and not server.holds_quota:
            refunds = self._refunds
            refunds[server.owner] = refunds[server.owner].plus(server.spec.flavor, -1)
        for effect in step.effects:
            match effect:
                case Event():
                    self._events.append(effect)
                case RecordGuest(host, power):
                    self.guests[server.id, host] = power
                case CountBuild(host, succeeded):
                    self._count_build(host, succeeded)
                case ReleaseClaim(host):
                    self._released.append((server.id, host))
                case ShrinkClaim(host):
                    disk = Amounts(disk_mb=server.spec.flavor.amounts.disk_mb)
                    self._shrunk.append(Claim(server.id, host, disk))
                case LeaveBehind(host):
                    self._left_behind.append(_destroy(server, host))
                case _:
                    assert_never(effect)

    def _count_build(self, host: str, succeeded: bool) -> None:
        if succeeded:
            self._built_on.add(host)
            self._failed_on = [name for name in self._failed_on if name != host]
        else:
            self._failed_on.append(host)

    def store(self, tx: Transaction) -> None:
        servers.save_progress(tx, self._servers.values())
        servers.save_rebuilds(tx, self._rebuilt.values())
        events.add(tx, self._events)
        if self._shrunk:
            claims.shrink(tx, self._shrunk)
        claims.release(tx, self._released)
        quotas.add_usage(tx, self._refunds)
        hosts.count_builds(tx, self._built_on, self._failed_on)
        leftovers.add(tx, self._left_behind)
        gone = leftovers.settle(tx, self.unawaited)
        guests.record(tx, self.guests | dict.fromkeys(gone))
        addresses.let_go(tx, (s for s in self._servers.values() if not s.holds_quota))
        addresses.release(tx, [server_id for server_id, _ in gone])
        seeds.forget(tx, self._servers.values())
        if self._leased:
            following.follow(tx, self._leased)


def _destroy(server: Server, host: str) -> Command:
    return Command(
        host=host,
        server_id=server.id,
        generation=server.generation,
        verb=Verb.DESTROY,
        request_id=server.request_id,
    )
