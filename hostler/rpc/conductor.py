"""The conductor's RPC interface: all that an agent may ask of the control plane."""

from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta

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
from hostler.rpc.interface import Client, SpeaksFor, remote

ADDRESS = Address("hostler-conductor", RPC_VERSION)
# A ledger loses its newest commits first, so a few are enough.
LATEST_COMMANDS = 4
_Latest = Annotated[Sequence[SeenCommand], Meta(max_length=LATEST_COMMANDS)]


class ConductorClient(Client):
    """Every method is safe to repeat."""

    def __init__(self, bus: Bus, timeout: float) -> None:
        super().__init__(bus, ADDRESS, timeout)

    @remote(lambda registration: SpeaksFor([registration.host], registration.agent))
    def register(self, registration: Registration) -> RegistrationReply:
        """Bring a host up. The agent calls this before the host's first command."""

    @remote(lambda request: SpeaksFor([*request.hosts, *request.guests], request.agent))
    def acquire_hosts(self, request: OwnershipRequest) -> OwnershipReply:
        """An agent's first call, made before it listens. Any other host that it served is down."""

    @remote(lambda agent, _, latest: SpeaksFor([seen.host for seen in latest], agent))
    def heartbeat(self, agent: str, identity: str, latest: _Latest = ()) -> HeartbeatReply:
        """Keep all of an agent's hosts up. `latest` are the newest commands that it has had."""

    @remote(lambda result: SpeaksFor([result.host]), is_cast=True)
    def report_result(self, result: CommandResult) -> None:
        """If it is lost the command comes again, and is answered from the record."""

    @remote(lambda reports: SpeaksFor(each.host for each in reports), is_cast=True)
    def report_progress(self, reports: list[Progress]) -> None:
        """These commands have advanced since the agent's last report."""

    @remote(lambda host, _: SpeaksFor([host]))
    def report_power(self, host: str, report: PowerReport) -> None:
        """A guest has appeared, gone or changed its power, and not by a command.

        Raises Conflict if this has overtaken the result of the guest's last command.
        """

    @remote(lambda reports: SpeaksFor(each.host for each in reports))
    def resync(self, reports: list[ResyncReport]) -> dict[str, list[str]]:
        """By host, the guests of which the ledger knows otherwise. It changes nothing."""

    @remote(lambda host, *_: SpeaksFor([host]))
    def check_group(self, host: str, server_id: str, generation: int) -> GroupCheck | None:
        """The late check's upcall. None if the server is in no hard group any more."""

    @remote(SpeaksFor)
    def ping(self) -> None:
        """Shows that messages reach conductors."""

    def ping_broker(self) -> None:
        """Shows that the broker takes messages, however busy the conductors are."""
        self._bus.cast(ADDRESS, "ping", self.methods()["ping"].message())


def listen(bus: Bus, endpoint: object) -> Listener:
    """`endpoint` has each of the client's remote methods."""
    functions = {name: getattr(endpoint, name) for name in ConductorClient.methods()}
    return bus.listen(ADDRESS, ConductorClient.handlers(**functions))
