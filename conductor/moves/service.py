"""What the API and plans may ask about moves."""

from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress

from conductor.lifecycle.events import MoveDecided
from conductor.lifecycle.transitions import ServerEvent, Transitions
from conductor.moves.create import MoveCreator
from conductor.tasks.dispatch import Dispatcher
from hostler.ledger import moves, servers
from hostler.ledger.ledger import Ledger
from hostler.ledger.session import Reader, Transaction
from hostler.model.errors import HostlerError, Invalid, NotFound
from hostler.model.identity import Caller
from hostler.model.moves import MoveRequest, MoveStatus
from hostler.model.servers import Action, Move, Server

_FIRST_LOOK_SECONDS, _MOST_LOOK_SECONDS = 0.01, 0.25


class MoveService:
    def __init__(
        self, ledger: Ledger, creator: MoveCreator, transitions: Transitions, dispatcher: Dispatcher
    ) -> None:
        self._ledger, self._creator = ledger, creator
        self._transitions, self._dispatcher = transitions, dispatcher

    def begin(
        self, caller: Caller, server_id: str, wish: MoveRequest, by_admin: bool = False
    ) -> Move:
        with self._ledger.transaction() as tx:
            (server,) = self._creator.accept(tx, caller, {server_id: wish}, by_admin)
            assert server.move is not None
            move = _find(tx, server_id, server.move.uuid)
        self._dispatcher.drive([server])
        return move

    def begin_in(
        self, tx: Transaction, caller: Caller, wishes: Mapping[str, MoveRequest]
    ) -> list[Server]:
        """For an admin: all or none. The caller drives them, once it has committed."""
        return self._creator.accept(tx, caller, wishes, by_admin=True)

    def confirm(self, caller: Caller, server_id: str, by_admin: bool = False) -> None:
        decided = MoveDecided(Action.CONFIRM_RESIZE, caller, by_admin)
        self._dispatcher.drive(self._ledger.write(lambda tx: self._apply(tx, server_id, decided)))

    def revert(self, caller: Caller, server_id: str, by_admin: bool = False) -> None:
        decided = MoveDecided(Action.REVERT_RESIZE, caller, by_admin)
        self._dispatcher.drive(self._ledger.write(lambda tx: self._apply(tx, server_id, decided)))

    def abort(self, caller: Caller, server_id: str, move_id: int | str) -> None:
        """Takes a move's number or its uuid. No lock holds against it."""
        with self._ledger.transaction() as tx:
            listed = moves.of_server(tx, server_id)
            named = [move for move in listed if str(move_id) in (str(move.id), move.uuid)]
            if not named:
                raise NotFound(f"Migration {move_id} of instance {server_id} could not be found.")
            open_move = servers.get_many(tx, [server_id])[server_id].move
            if open_move and open_move.uuid != named[0].uuid:
                raise Invalid(f"Cannot abort migration {move_id}: it is {named[0].status}.")
            waiting = self._apply(tx, server_id, MoveDecided(Action.ABORT_MIGRATION, caller, True))
        self._dispatcher.drive(waiting)

    def await_placement(self, server_id: str, move_uuid: str, seconds: float) -> Move:
        """The move is still ACCEPTED if no scheduler has decided in that time."""
        pause = _FIRST_LOOK_SECONDS
        while True:
            with self._ledger.read() as db:
                move = _find(db, server_id, move_uuid)
            if move.status is not MoveStatus.ACCEPTED or seconds <= 0:
                return move
            with suppress(TimeoutError):  # any conductor may have it placed, so only rows can tell
                Future[None]().result(min(pause, seconds))
            seconds, pause = seconds - pause, min(2 * pause, _MOST_LOOK_SECONDS)

    def _apply(self, tx: Transaction, server_id: str, decided: MoveDecided) -> list[Server]:
        (answer,) = self._transitions.apply(tx, [ServerEvent(server_id, decided)])
        if isinstance(answer, HostlerError):
            raise answer
        return [answer] if answer else []


def _find(db: Reader, server_id: str, move_uuid: str) -> Move:
    move = moves.get_many(db, [move_uuid]).get(move_uuid)
    if move is None or move.server_id != server_id:
        raise NotFound(f"Migration {move_uuid} of instance {server_id} could not be found.")
    return move
