"""Who may act on a host: one task for each server, and none while the host registers."""

from collections.abc import Callable, Mapping
from enum import Enum, auto

from compute_agent.tasks.steps import Signal, Steps
from hostler.model.guests import Operation, ServerCommand

_REMOVALS = (Operation.DESTROY, Operation.DISCARD)


class Superseded(Exception):
    """The task has lost its turn to a newer command, before it changed anything."""


class HostLock(Enum):
    SHUT = auto()
    DESTROYS_ONLY = auto()
    OPEN = auto()


class Turn:
    """A task's hold on a server. Until the task acts, a newer command takes the turn from it."""

    __slots__ = ("abort_asked", "acting", "command", "next", "server_id")

    def __init__(self, server_id: str, command: ServerCommand | None) -> None:
        self.server_id = server_id
        self.command = command  # None for the report of a sighting
        self.next: ServerCommand | None = None
        self.acting = self.abort_asked = False

    @property
    def destroys(self) -> bool:
        return self.command is not None and self.command.operation in _REMOVALS

    def aborted(self) -> bool:
        """Whether a guest that is being sent should stay. A driver may ask from any thread."""
        return self.abort_asked or self.next is not None or _aborts(self.command)


def _aborts(command: ServerCommand | None) -> bool:
    return command is not None and command.transfer is not None and command.transfer.abort


class Locks:
    def __init__(self, begin: Callable[[Turn], None], in_touch: Callable[[], bool]) -> None:
        """`begin` starts the task of a new turn. Call `wake` when `in_touch` becomes true."""
        self.gate = HostLock.SHUT
        self._begin, self._in_touch = begin, in_touch
        self._turns: dict[str, Turn] = {}
        self._unrecorded: dict[str, int] = {}  # generations of removals that ended with no outcome
        self._void: Mapping[str, int] = {}
        self._acting = 0
        self._gate_moved, self._eased = Signal(), Signal()

    def offer(self, command: ServerCommand) -> None:
        """Only the newest command waits. Duplicates and older ones are dropped."""
        if command.generation < self._unrecorded.get(command.server_id, 0) or self._is_void(
            command
        ):
            return
        turn = self._turns.get(command.server_id)
        newest = turn and (turn.next or turn.command)
        if turn and newest and command.generation <= newest.generation:
            # An abort is its command again.
            if command.generation == newest.generation and _aborts(command):
                if turn.next:
                    turn.next = command
                else:
                    turn.abort_asked = True
            return
        if turn and turn.acting:
            turn.next = command
        else:
            self._give(Turn(command.server_id, command))

    def offer_sighting(self, server_id: str) -> None:
        if server_id not in self._turns:
            self._give(Turn(server_id, None))

    def has(self, server_id: str) -> bool:
        return server_id in self._turns

    def in_hand(self) -> list[Turn]:
        return [turn for turn in self._turns.values() if turn.command]

    def check(self, turn: Turn) -> None:
        if self._turns.get(turn.server_id) is not turn:
            raise Superseded

    def act(self, turn: Turn) -> Steps[None]:
        """Wait for the gate. From then on, newer commands and a registration wait for this task."""
        self.check(turn)
        while not self._admits(turn):
            yield self._gate_moved
            self.check(turn)
        turn.acting = True
        self._acting += 1

    def stand_aside(self, turn: Turn) -> None:
        """Let others pass a task that has changed nothing and may wait long."""
        if turn.acting:
            turn.acting = False
            self._acting -= 1
            self._eased.fire()
        if (command := turn.next) is not None:
            turn.abort_asked = True  # a copy that it gave up waiting for may still ask
            turn.next = None
            self._give(Turn(turn.server_id, command))

    def end(self, turn: Turn) -> None:
        self.stand_aside(turn)
        if self._turns.get(turn.server_id) is turn:
            del self._turns[turn.server_id]
        self._eased.fire()

    def fence(self, turn: Turn) -> None:
        """The journal lacks this command, and an older one must not start a guest that is to go."""
        if turn.command and turn.destroys:
            self._unrecorded[turn.server_id] = turn.command.generation

    def lift_fences(self) -> None:
        """The answer to a registration names anew each guest that is to go."""
        self._unrecorded.clear()

    def void(self, generations: Mapping[str, int]) -> None:
        """Drop the commands up to these, in hand or yet to come. Call it while none acts."""
        self._void = generations
        for server_id, turn in list(self._turns.items()):
            if turn.command and self._is_void(turn.command):
                del self._turns[server_id]

    def set_gate(self, gate: HostLock) -> None:
        self.gate = gate
        self.wake()

    def wake(self) -> None:
        self._gate_moved.fire()

    def until_none_acts(self) -> Steps[None]:
        while self._acting:
            yield self._eased

    def until_destroyed(self, server_id: str) -> Steps[None]:
        while (turn := self._turns.get(server_id)) and (turn.acting or turn.destroys):
            yield self._eased

    def until_drained(self) -> Steps[None]:
        """Wait for every command that can run with no registration first."""
        while self._acting or (self._turns and self.gate is HostLock.OPEN and self._in_touch()):
            yield self._eased

    def _admits(self, turn: Turn) -> bool:
        if turn.destroys:
            return self.gate is not HostLock.SHUT
        return self.gate is HostLock.OPEN and (turn.command is None or self._in_touch())

    def _is_void(self, command: ServerCommand) -> bool:
        return command.operation not in _REMOVALS and command.generation <= self._void.get(
            command.server_id, -1
        )

    def _give(self, turn: Turn) -> None:
        self._turns[turn.server_id] = turn
        self._begin(turn)
        self._eased.fire()
