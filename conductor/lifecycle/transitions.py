"""Running the lifecycle's transitions against the ledger, many to a transaction."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from conductor.lifecycle import table
from conductor.lifecycle.events import (
    CommandFinished,
    Context,
    Dismissed,
    Event,
    MoveDecided,
    MoveRequested,
    PowerReported,
    Preempted,
    Requested,
    Transition,
)
from conductor.lifecycle.moves import forward
from conductor.lifecycle.writes import Writes
from hostler.ledger import moves, servers
from hostler.ledger.backup import rewinds
from hostler.ledger.hosts import ownership
from hostler.ledger.servers import addresses, blockers
from hostler.ledger.session import Transaction
from hostler.model.errors import HostlerError, NotFound
from hostler.model.guests import ServerResult
from hostler.model.servers import Move, Server

_ASKING = (Requested, MoveRequested, Preempted, Dismissed)


class ServerEvent(NamedTuple):
    server_id: str
    stimulus: Event


class Transitions:
    def __init__(self, max_attempts: int) -> None:
        self._max_attempts = max_attempts

    def apply(
        self, tx: Transaction, happenings: list[ServerEvent]
    ) -> list[Server | HostlerError | None]:
        """Each answer is the server if it has a new task to be sent, or a request's refusal."""
        movers: list[Move] = []
        answers = self._apply(tx, happenings, movers)
        if not movers:
            return answers
        while movers:
            verdicts = _verdicts_on_units(tx, movers)
            movers = []
            later = {s.id: s for s in self._apply(tx, verdicts, movers) if isinstance(s, Server)}
            answers = [later.get(a.id, a) if isinstance(a, Server) else a for a in answers]
        return answers

    def _apply(
        self, tx: Transaction, happenings: list[ServerEvent], in_units: list[Move]
    ) -> list[Server | HostlerError | None]:
        """It adds to `in_units` the moves that it changes, if others move with them."""
        current = servers.get_many(tx, {happening.server_id for happening in happenings})
        if rewinds.check_answers(tx, _answers_to_other_requests(happenings, current)):
            current = servers.get_many(tx, current)
        usual = Context(now=tx.now, max_attempts=self._max_attempts)
        cut_off = Context(now=tx.now, max_attempts=self._max_attempts, host_forced_down=True)
        asked_of = _hosts_asked(tx, happenings, current)
        disabled = _disabled_projects(tx, happenings, current)
        writes = Writes()
        answers: list[Server | HostlerError | None] = []
        for server_id, stimulus in happenings:
            server = current.get(server_id)
            if isinstance(stimulus, CommandFinished) and not (
                server and table.awaits(server, stimulus.outcome)
            ):
                writes.unawaited.append(stimulus.outcome)
            if server is None:
                answers.append(_for_unknown_server(server_id, stimulus, writes))
                continue
            host = asked_of.get(server.host or "")
            at = cut_off if host and host.forced_down else usual
            if server.project_id in disabled:
                at = replace(at, project_disabled=True)
            if move := server.move:
                lost = (n for n in move.ends if n in asked_of and asked_of[n].forced_down)
                at = replace(at, lost=frozenset(lost))
            try:
                step = table.step(server, stimulus, at)
            except HostlerError as refusal:
                answers.append(refusal)
                continue
            writes.add(server, step)
            if isinstance(stimulus, PowerReported) and stimulus.host == server.host:
                writes.shown[server_id] = stimulus.sighting.addresses
            current[server_id] = after = step.server
            if move and move.wish.unit and after.move is not move:
                in_units.append(move)
            answers.append(after if after.task and _has_news(server, step) else None)
        addresses.record_seen(tx, [current[server_id] for server_id in writes.shown], writes.shown)
        writes.store(tx)
        return answers


def _answers_to_other_requests(
    happenings: list[ServerEvent], current: dict[str, Server]
) -> Iterator[ServerResult]:
    for server_id, stimulus in happenings:
        if isinstance(stimulus, CommandFinished) and (server := current.get(server_id)):
            outcome = stimulus.outcome
            differs = outcome.request_id not in ("", server.request_id)
            if differs and server.task and table.awaits(server, outcome):
                yield outcome


def _hosts_asked(
    tx: Transaction, happenings: list[ServerEvent], current: dict[str, Server]
) -> dict[str, ownership.HostOwnership]:
    asked = (current.get(h.server_id) for h in happenings if isinstance(h.stimulus, _ASKING))
    ends = {name for server in current.values() if server.move for name in server.move.ends}
    return ownership.of_hosts(tx, {s.host for s in asked if s and s.host} | ends)


def _disabled_projects(
    tx: Transaction, happenings: list[ServerEvent], current: dict[str, Server]
) -> set[str]:
    starting = (
        current.get(server_id)
        for server_id, stimulus in happenings
        if isinstance(stimulus, Requested) and table.may_start_a_guest(stimulus.operation)
    )
    return blockers.disabled_projects(tx, {server.project_id for server in starting if server})


def _has_news(before: Server, step: Transition) -> bool:
    after = step.server
    if after.generation != before.generation:
        return not step.paced
    return bool(before.move and after.move and after.move.aborting and not before.move.aborting)


def _verdicts_on_units(tx: Transaction, changed: list[Move]) -> list[ServerEvent]:
    by_unit = defaultdict(list)
    for move in moves.of_units(tx, {move.wish.unit for move in changed if move.wish.unit}):
        by_unit[move.wish.unit].append(move)
    happenings = []
    for name, unit in by_unit.items():
        if verdict := forward.group_event(unit):
            moving = servers.get_many(tx, {move.server_id for move in unit}).values()
            still = [
                server.id for server in moving if server.move and server.move.wish.unit == name
            ]
            happenings += [ServerEvent(server_id, verdict) for server_id in sorted(still)]
    return happenings


def _for_unknown_server(server_id: str, stimulus: Event, writes: Writes) -> NotFound | None:
    if isinstance(stimulus, Requested | MoveRequested | MoveDecided):
        return NotFound(f"Instance {server_id} could not be found.")
    if isinstance(stimulus, PowerReported):
        writes.guests[server_id, stimulus.host] = stimulus.sighting.power
    return None
