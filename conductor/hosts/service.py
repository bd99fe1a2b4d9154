"""Forcing a host down, and setting it up again."""

from conductor.lifecycle.events import HostForcedDown
from conductor.lifecycle.transitions import ServerEvent, Transitions
from conductor.tasks.dispatch import Dispatcher
from hostler.ledger import hosts, moves, servers
from hostler.ledger.ledger import Ledger
from hostler.ledger.servers import leftovers
from hostler.ledger.session import Transaction
from hostler.model.errors import Conflict
from hostler.model.moves import MoveKind
from hostler.model.servers import Server


class HostService:
    def __init__(self, ledger: Ledger, transitions: Transitions, dispatcher: Dispatcher) -> None:
        self._ledger, self._transitions, self._dispatcher = ledger, transitions, dispatcher

    def set_forced_down(self, host: str, forced: bool) -> None:
        with self._ledger.transaction() as tx:
            residents = servers.on_hosts(tx, [host])
            if not forced:
                _check_none_is_leaving(host, residents)
            hosts.set_forced_down(tx, host, forced)
            waiting = self._end_tasks(tx, residents) if forced else []
            owed = leftovers.on_hosts(tx, [host])
        self._dispatcher.drive(waiting)
        self._dispatcher.send(owed)

    def _end_tasks(self, tx: Transaction, residents: list[Server]) -> list[Server]:
        """Returns the servers whose moves go on elsewhere."""
        busy = [server for server in residents if server.task or server.move]
        self._transitions.apply(tx, [ServerEvent(server.id, HostForcedDown()) for server in busy])
        open_moves = [server.move for server in busy if server.move]
        group_moves = {move.request.group_move for move in open_moves if move.request.group_move}
        open_moves += moves.of_group_moves(tx, group_moves)
        moved = servers.get_many(tx, {move.server_id for move in open_moves})
        return [server for server in moved.values() if server.task]


def _check_none_is_leaving(host: str, residents: list[Server]) -> None:
    """Until an evacuee has arrived, nothing would tell the host to remove its own copy."""
    evacuations = [s.move for s in residents if s.move and s.move.kind is MoveKind.EVACUATION]
    if leaving := [move for move in evacuations if move.source == host]:
        raise Conflict(
            f"Host {host} stays forced down until its evacuations end, or a guest could run "
            f"twice. Still under way: {len(leaving)}."
        )
