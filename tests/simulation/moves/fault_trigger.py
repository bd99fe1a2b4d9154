"""Faults that await a step of a move, which is over too soon for chance to hit each."""

from hostler.model.servers import Task
from tests.simulation.moves import coverage
from tests.simulation.moves.checks import moving

_MOST_MOMENTS = 5  # a command is stored, sent, taken, changes a guest, and is answered
_BRIEF = (None, Task.MOVE_SCHEDULING, Task.AWAITING_GROUP)


class FaultTrigger:
    """Calls `strike` with the server, once in each step, until that returns True for the step.

    The moment is one of the trace's lines about the server, and at the latest its agent's answer.
    """

    def __init__(self, world, strike):
        self._world, self._strike = world, strike
        self._moments_left = {}  # by server, kind and step; None once it has been struck
        self._striking = False
        world.kernel.readers.append(self._read)

    def end(self):
        self._world.kernel.readers.remove(self._read)

    def _read(self, line):
        world = self._world
        if self._striking:
            return
        for server in (moving(world) if " commits" in line else world.moving).values():
            key = server.id, coverage.kind_of(world, server), server.task
            if key not in self._moments_left:
                most = 1 if server.task in _BRIEF or server.move.amendments else _MOST_MOMENTS
                self._moments_left[key] = world.random.randrange(most)
            elif server.id in line and self._moments_left[key]:
                self._moments_left[key] -= _MOST_MOMENTS if " sends report_result" in line else 1
            if (left := self._moments_left[key]) is not None and left <= 0:
                self._striking = True
                self._moments_left[key] = None if self._strike(server) else 0
                self._striking = False
