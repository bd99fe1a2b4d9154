"""The compute agent's RPC interface. One agent process has one queue for all its hosts."""

from collections.abc import Callable, Iterable

from hostler.model.diagnostics import Diagnostics
from hostler.model.hosts import RPC_VERSION
from hostler.model.recovery import GuestDetails
from hostler.model.tasks import Command
from hostler.rpc.bus import Address, Bus, Listener
from hostler.rpc.interface import Client, remote

# A user waits for these calls, and a host that has just died is not yet known to be down.
_MOST_CALL_SECONDS = 10.0


class Agent(Client):
    @remote(is_cast=True)
    def perform(self, command: Command) -> None:
        """It is answered with a `report_result`."""

    @remote()
    def console_log(self, host: str, server_id: str) -> str | None:
        """The end of the guest's serial output, or None if the host has no such guest."""

    @remote()
    def diagnostics(self, host: str, server_id: str) -> Diagnostics | None:
        """None if the host has no such guest in memory."""

    @remote()
    def examine(self, host: str, server_ids: tuple[str, ...]) -> dict[str, GuestDetails]:
        """What the host knows of these servers, and of all whose guests it has."""


def _address(agent: str) -> Address:
    return Address("hostler-compute", RPC_VERSION, agent)


class AgentClient:
    def __init__(self, bus: Bus, timeout: float = _MOST_CALL_SECONDS) -> None:
        self._bus, self._timeout = bus, min(timeout, _MOST_CALL_SECONDS)

    def perform(self, commands: Iterable[tuple[str, Command]]) -> None:
        """Takes pairs of an agent and a command, and waits for the broker once."""
        message = Agent.methods()["perform"].message
        self._bus.cast_all("perform", ((_address(to), message(each)) for to, each in commands))

    def of(self, agent: str) -> Agent:
        return Agent(self._bus, _address(agent), self._timeout)


def listen(
    bus: Bus,
    agent: str,
    perform: Callable[[Command], None],
    console_log: Callable[[str, str], str | None],
    examine: Callable[[str, tuple[str, ...]], dict[str, GuestDetails]],
    diagnostics: Callable[[str, str], Diagnostics | None],
) -> Listener:
    handlers = Agent.handlers(
        perform=perform, console_log=console_log, examine=examine, diagnostics=diagnostics
    )
    return bus.listen(_address(agent), handlers)
