"""The compute agent's RPC interface. One agent process has one queue for all its hosts."""

from collections.abc import Callable, Iterable

from msgspec import Struct

from hostler.model.hosts import RPC_VERSION
from hostler.model.recovery import Examined
from hostler.model.tasks import Command
from hostler.rpc.bus import Address, Bus, Listener
from hostler.rpc.interface import A, Method, R

# A user waits for these calls, and a host that has just died is not yet known to be down.
_MOST_CALL_SECONDS = 10.0


class _GuestAt(Struct, frozen=True):
    host: str
    server_id: str


class _GuestsAt(Struct, frozen=True):
    host: str
    server_ids: tuple[str, ...]


_EXAMINE: Method[_GuestsAt, dict[str, Examined]] = Method("examine", _GuestsAt, dict[str, Examined])
_PERFORM: Method[Command, None] = Method("perform", Command)
_CONSOLE_LOG: Method[_GuestAt, str | None] = Method("console_log", _GuestAt, str | None)


def _address(agent: str) -> Address:
    return Address("hostler-compute", RPC_VERSION, agent)


class AgentClient:
    def __init__(self, bus: Bus, timeout: float = _MOST_CALL_SECONDS) -> None:
        self._bus, self._timeout = bus, min(timeout, _MOST_CALL_SECONDS)

    def perform(self, commands: Iterable[tuple[str, Command]]) -> None:
        """Takes pairs of an agent and a command. Each is answered with a `report_result`."""
        _PERFORM.cast_all(self._bus, ((_address(to), c) for to, c in commands))

    def console_log(self, agent: str, host: str, server_id: str) -> str | None:
        """The end of the guest's serial output, or None if the host has no such guest."""
        return self._call(agent, _CONSOLE_LOG, _GuestAt(host, server_id))

    def examine(self, agent: str, host: str, server_ids: Iterable[str]) -> dict[str, Examined]:
        """What the host knows of these servers, and of all whose guests it has."""
        return self._call(agent, _EXAMINE, _GuestsAt(host, tuple(server_ids)))

    def _call(self, agent: str, method: Method[A, R], argument: A) -> R:
        return method.call(self._bus, _address(agent), argument, self._timeout)


def listen(
    bus: Bus,
    agent: str,
    perform: Callable[[Command], None],
    console_log: Callable[[str, str], str | None],
    examine: Callable[[str, tuple[str, ...]], dict[str, Examined]],
) -> Listener:
    return bus.listen(
        _address(agent),
        _PERFORM.served_by(perform)
        | _EXAMINE.served_by(lambda asked: examine(asked.host, asked.server_ids))
        | _CONSOLE_LOG.served_by(lambda guest: console_log(guest.host, guest.server_id)),
    )
