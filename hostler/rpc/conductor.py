"""The conductor's RPC interface: all that an agent may ask of the control plane."""

from collections.abc import Sequence
from typing import Annotated, Protocol

from msgspec import Meta, Struct

from hostler.model.guests import (
    HeartbeatReply,
    OwnershipReply,
    OwnershipRequest,
    PowerReport,
    Registration,
    RegistrationReply,
    ResyncReport,
    SeenCommand,
)
from hostler.model.hosts import RPC_VERSION
from hostler.model.server_groups import GroupCheck
from hostler.model.tasks import CommandResult, Progress
from hostler.rpc.bus import Address, Bus, Listener
from hostler.rpc.interface import Method, Names

ADDRESS = Address("hostler-conductor", RPC_VERSION)
# A ledger loses its newest commits first, so a few are enough.
LATEST_COMMANDS = 4


class Conductor(Protocol):
    """Every method is safe to repeat."""

    def register(self, registration: Registration) -> RegistrationReply:
        """Bring a host up. The agent calls this before the host's first command."""

    def acquire_hosts(self, request: OwnershipRequest) -> OwnershipReply:
        """An agent's first call, made before it listens. Any other host that it served is down."""

    def heartbeat(
        self, agent: str, identity: str, latest: Sequence[SeenCommand] = ()
    ) -> HeartbeatReply:
        """Keep all of an agent's hosts up. `latest` are the newest commands that it has had."""

    def report_result(self, result: CommandResult) -> None:
        """A cast. If it is lost the command comes again, and is answered from the record."""

    def report_progress(self, reports: list[Progress]) -> None:
        """A cast. These commands have advanced since the agent's last report."""

    def report_power(self, host: str, report: PowerReport) -> None:
        """A guest has appeared, gone or changed its power, and not by a command.

        Raises Conflict if this has overtaken the result of the guest's last command.
        """

    def resync(self, reports: list[ResyncReport]) -> dict[str, list[str]]:
        """By host, the guests of which the ledger knows otherwise. It changes nothing."""

    def check_group(self, host: str, server_id: str, generation: int) -> GroupCheck | None:
        """The late check's upcall. None if the server is in no hard group any more."""

    def ping(self) -> None:
        """Shows that messages reach conductors."""


class _Heartbeat(Struct, frozen=True):
    agent: str
    identity: str
    latest: Annotated[Sequence[SeenCommand], Meta(max_length=LATEST_COMMANDS)] = ()


class _GuestOnHost(Struct, frozen=True):
    host: str
    report: PowerReport


class _Upcall(Struct, frozen=True):
    host: str
    server_id: str
    generation: int


def _its_host(message: CommandResult | _GuestOnHost | _Upcall) -> Names:
    return Names([message.host])


_REGISTER: Method[Registration, RegistrationReply] = Method(
    "register", Registration, RegistrationReply, names=lambda m: Names([m.host], m.agent)
)
_ACQUIRE_HOSTS: Method[OwnershipRequest, OwnershipReply] = Method(
    "acquire_hosts",
    OwnershipRequest,
    OwnershipReply,
    names=lambda m: Names([*m.hosts, *m.guests], m.agent),
)
_HEARTBEAT: Method[_Heartbeat, HeartbeatReply] = Method(
    "heartbeat",
    _Heartbeat,
    HeartbeatReply,
    names=lambda m: Names([seen.host for seen in m.latest], m.agent),
)
_REPORT_RESULT: Method[CommandResult, None] = Method(
    "report_result", CommandResult, names=_its_host
)
_REPORT_PROGRESS: Method[list[Progress], None] = Method(
    "report_progress", list[Progress], names=lambda m: Names(each.host for each in m)
)
_REPORT_POWER: Method[_GuestOnHost, None] = Method("report_power", _GuestOnHost, names=_its_host)
_RESYNC: Method[list[ResyncReport], dict[str, list[str]]] = Method(
    "resync",
    list[ResyncReport],
    dict[str, list[str]],
    names=lambda m: Names(each.host for each in m),
)
_CHECK: Method[_Upcall, GroupCheck | None] = Method(
    "check_group", _Upcall, GroupCheck | None, names=_its_host
)
_PING: Method[None, None] = Method("ping", None, names=lambda _: Names())


class ConductorClient:
    def __init__(self, bus: Bus, timeout: float) -> None:
        self._bus, self._timeout = bus, timeout

    def register(self, registration: Registration) -> RegistrationReply:
        return _REGISTER.call(self._bus, ADDRESS, registration, self._timeout)

    def acquire_hosts(self, request: OwnershipRequest) -> OwnershipReply:
        return _ACQUIRE_HOSTS.call(self._bus, ADDRESS, request, self._timeout)

    def heartbeat(
        self, agent: str, identity: str, latest: Sequence[SeenCommand] = ()
    ) -> HeartbeatReply:
        return _HEARTBEAT.call(
            self._bus, ADDRESS, _Heartbeat(agent, identity, latest), self._timeout
        )

    def report_result(self, result: CommandResult) -> None:
        _REPORT_RESULT.cast(self._bus, ADDRESS, result)

    def report_progress(self, reports: list[Progress]) -> None:
        _REPORT_PROGRESS.cast(self._bus, ADDRESS, reports)

    def report_power(self, host: str, report: PowerReport) -> None:
        _REPORT_POWER.call(self._bus, ADDRESS, _GuestOnHost(host, report), self._timeout)

    def resync(self, reports: list[ResyncReport]) -> dict[str, list[str]]:
        return _RESYNC.call(self._bus, ADDRESS, reports, self._timeout)

    def check_group(self, host: str, server_id: str, generation: int) -> GroupCheck | None:
        return _CHECK.call(self._bus, ADDRESS, _Upcall(host, server_id, generation), self._timeout)

    def ping(self) -> None:
        _PING.call(self._bus, ADDRESS, None, self._timeout)

    def ping_broker(self) -> None:
        """Shows that the broker takes messages, however busy the conductors are."""
        _PING.cast(self._bus, ADDRESS, None)


def listen(bus: Bus, conductor: Conductor) -> Listener:
    return bus.listen(
        ADDRESS,
        _REGISTER.served_by(conductor.register)
        | _ACQUIRE_HOSTS.served_by(conductor.acquire_hosts)
        | _HEARTBEAT.served_by(lambda m: conductor.heartbeat(m.agent, m.identity, m.latest))
        | _REPORT_RESULT.served_by(conductor.report_result)
        | _REPORT_PROGRESS.served_by(conductor.report_progress)
        | _REPORT_POWER.served_by(lambda m: conductor.report_power(m.host, m.report))
        | _RESYNC.served_by(conductor.resync)
        | _CHECK.served_by(lambda m: conductor.check_group(m.host, m.server_id, m.generation))
        | _PING.served_by(lambda _: conductor.ping()),
    )
