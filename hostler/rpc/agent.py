"""The compute agent's RPC interface. One agent process has one queue for all its hosts.

1.0: perform.
"""

from collections.abc import Callable, Iterable

from hostler.model.guests import Command
from hostler.rpc.bus import Address, Bus, Listener
from hostler.rpc.interface import Method

_PERFORM: Method[Command, None] = Method("perform", Command)


def _address(agent: str) -> Address:
    return Address("hostler-compute", "1.0", agent)


class AgentClient:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus

    def perform(self, commands: Iterable[tuple[str, Command]]) -> None:
        """Takes pairs of an agent and a command. Each is answered with a `finished`."""
        _PERFORM.cast_all(self._bus, ((_address(agent), command) for agent, command in commands))


def listen(bus: Bus, agent: str, perform: Callable[[Command], None]) -> Listener:
    return bus.listen(_address(agent), _PERFORM.served_by(perform))
