"""The conductor's half of the late check."""

from typing import NamedTuple

from hostler.ledger import hosts, server_groups, servers
from hostler.ledger import moves as ledger_moves
from hostler.ledger.session import Reader, Transaction
from hostler.model.errors import Conflict
from hostler.model.moves import MoveKind
from hostler.model.server_groups import Group, GroupCheck, GroupPolicy, Peer, Scope, violates
from hostler.model.servers import Move


class Upcall(NamedTuple):
    host: str
    server_id: str
    generation: int
    default_zone: str = ""


def answer(tx: Transaction, upcalls: list[Upcall]) -> list[GroupCheck | Conflict | None]:
    asking = servers.get_many(tx, {upcall.server_id for upcall in upcalls})
    known = server_groups.get_many(tx, {s.group_id for s in asking.values() if s.group_id})
    members = server_groups.members(tx, known)
    hard = {group.id: group for group in known.values() if group.policy.hard}
    moves = ledger_moves.in_groups(tx, hard)
    by_group = {id_: _Arrivals(tx, g, members[id_], moves.get(id_, [])) for id_, g in hard.items()}
    answers: list[GroupCheck | Conflict | None] = []
    for host, server_id, generation, default_zone in upcalls:
        server = asking.get(server_id)
        if server is None or (server.addressee, server.generation) != (host, generation):
            answers.append(Conflict(f"The build of {server_id} on {host} is no longer wanted."))
        elif arrivals := by_group.get(server.group_id or ""):
            answers.append(arrivals.arrive(tx, Peer(server_id, host), default_zone))
        else:
            answers.append(None)
    return answers


class _Arrivals:
    def __init__(
        self, tx: Transaction, group: Group, members: list[str], moves: list[Move]
    ) -> None:
        self._group, self._members = group, tuple(members)
        self._moves = {move.server_id: move for move in moves}
        self._turns = {peer: turn for turn, peer in server_groups.arrivals(tx, group.id)}
        self._reported = server_groups.reported_peers(tx, group.id)
        self._located = {peer.server_id for peer in self._reported}

    def arrive(self, tx: Transaction, newcomer: Peer, default_zone: str) -> GroupCheck:
        """A repeated upcall keeps its first turn, so of two racers exactly the later one loses."""
        turn = self._turns.get(newcomer) or 1 + max(self._turns.values(), default=0)
        # Where a host has seen a guest counts for more than where it once arrived.
        earlier = [
            peer
            for peer, its_turn in self._turns.items()
            if its_turn < turn and (peer.server_id not in self._located or self._is_bound_for(peer))
        ]
        peers = self._binding(tx, newcomer, list(dict.fromkeys((*self._reported, *earlier))))
        names = {peer.host for peer in (newcomer, *peers)}
        domains = domains_of(tx, self._group, names, default_zone)
        # A loser is about to leave. Recording it would turn away later members for nothing.
        if newcomer not in self._turns and not violates(self._group, newcomer.host, peers, domains):
            self._turns[newcomer] = turn
            server_groups.record_arrival(tx, server_groups.Arrival(turn, newcomer))
        return GroupCheck(self._group, self._members, peers, domains)

    def _is_bound_for(self, peer: Peer) -> bool:
        move = self._moves.get(peer.server_id)
        return move is not None and move.destination == peer.host

    def _binding(self, tx: Transaction, newcomer: Peer, peers: list[Peer]) -> tuple[Peer, ...]:
        """Those that move with it do not count, and no lost host binds an evacuee."""
        move, exempt = self._moves.get(newcomer.server_id), {newcomer.server_id}
        if move and move.request.group_move:
            exempt |= {
                m.server_id
                for m in self._moves.values()
                if m.request.group_move == move.request.group_move
            }
        lost = set()
        if move and move.kind is MoveKind.EVACUATION and self._group.policy is GroupPolicy.AFFINITY:
            found = hosts.get_many(tx, {peer.host for peer in peers}).values()
            lost = {host.name for host in found if host.forced_down}
        return tuple(p for p in peers if p.server_id not in exempt and p.host not in lost)


def domains_of(db: Reader, group: Group, names: set[str], default_zone: str) -> dict[str, str]:
    """The rack or zone of each of these hosts, if the group's scope is one."""
    if group.scope is Scope.HOST:
        return {}
    found = hosts.get_many(db, names).values()
    if group.scope is Scope.ZONE:
        return {host.name: host.zone or default_zone for host in found}
    return {host.name: host.inventory.rack for host in found if host.inventory.rack}
