"""The compute agent's RPC interface. One agent process has one queue for all its hosts.

1.0: perform.
"""

from collections.abc import Callable

from hostler.model.guests import Command
from hostler.rpc.bus import Address, Bus, Listener
from hostler.rpc.interface import Method

_PERFORM: Method[Command, None] = Method("perform", Command)


def _address(agent: str) -> Address:
    return Address("hostler-compute", "1.0", agent)


class AgentClient:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus

    def perform(self, agent: str, command: Command) -> None:
        """The agent answers with a `finished` of its own."""
        _PERFORM.cast(self._bus, _address(agent), command)


def listen(bus: Bus, agent: str, perform: Callable[[Command], None]) -> Listener:
    return bus.listen(_address(agent), _PERFORM.served_by(perform))
