"""The conductor's half of the late check."""

from typing import NamedTuple

from hostler.ledger import arrivals, groups, hosts, servers
from hostler.ledger.session import Transaction
from hostler.model.errors import Conflict
from hostler.model.groups import Group, GroupCheck, Peer, Scope, violates


class Upcall(NamedTuple):
    host: str
    server_id: str
    generation: int
    default_zone: str = ""


def answer(tx: Transaction, upcalls: list[Upcall]) -> list[GroupCheck | Conflict | None]:
    asking = servers.get_many(tx, {upcall.server_id for upcall in upcalls})
    known = groups.get_many(tx, {s.group_id for s in asking.values() if s.group_id})
    members = groups.members(tx, known)
    rosters = {g.id: _Roster(tx, g, members[g.id]) for g in known.values() if g.policy.hard}
    answers: list[GroupCheck | Conflict | None] = []
    for host, server_id, generation, default_zone in upcalls:
        server = asking.get(server_id)
        if server is None or (server.host, server.generation) != (host, generation):
            answers.append(Conflict(f"The build of {server_id} on {host} is no longer wanted."))
        elif roster := rosters.get(server.group_id or ""):
            answers.append(roster.arrive(tx, Peer(server_id, host), default_zone))
        else:
            answers.append(None)
    return answers


class _Roster:
    def __init__(self, tx: Transaction, group: Group, members: list[str]) -> None:
        self._group, self._members = group, tuple(members)
        self._turns = {peer: turn for turn, peer in arrivals.of_group(tx, group.id)}
        self._reported = arrivals.reported(tx, group.id)
        self._located = {peer.server_id for peer in self._reported}

    def arrive(self, tx: Transaction, newcomer: Peer, default_zone: str) -> GroupCheck:
        """A repeated upcall keeps its first turn, so of two racers exactly the later one loses."""
        turn = self._turns.get(newcomer) or 1 + max(self._turns.values(), default=0)
        # Where a host has seen a guest counts for more than where it once arrived.
        earlier = [
            peer
            for peer, its_turn in self._turns.items()
            if its_turn < turn and peer.server_id not in self._located
        ]
        peers = tuple(p for p in (*self._reported, *earlier) if p.server_id != newcomer.server_id)
        domains = self._domains(tx, {peer.host for peer in (newcomer, *peers)}, default_zone)
        # A loser is about to leave. Recording it would turn away later members for nothing.
        if newcomer not in self._turns and not violates(self._group, newcomer.host, peers, domains):
            self._turns[newcomer] = turn
            arrivals.record(tx, arrivals.Arrival(turn, newcomer))
        return GroupCheck(self._group, self._members, peers, domains)

    def _domains(self, tx: Transaction, names: set[str], default_zone: str) -> dict[str, str]:
        if self._group.scope is Scope.HOST:
            return {}
        found = hosts.get_many(tx, names).values()
        if self._group.scope is Scope.ZONE:
            return {host.name: host.zone or default_zone for host in found}
        return {host.name: host.inventory.rack for host in found if host.inventory.rack}
