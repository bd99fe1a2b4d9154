"""What agents may ask of a conductor. `hostler.rpc.conductor` describes each call."""

import logging
from collections.abc import Sequence

from msgspec.structs import replace

from conductor.hosts import ownership, resync
from conductor.hosts.registration import Registered, Registrar
from conductor.lifecycle.events import PowerReported
from conductor.manager import ConductorManager
from conductor.servers import late_check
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
from hostler.model.hosts import DEFAULT_CELL
from hostler.model.server_groups import GroupCheck
from hostler.model.tasks import CommandResult, Progress, ResultStatus

LOG = logging.getLogger(__name__)


class AgentEndpoint:
    """For the agents on one cell's broker."""

    def __init__(self, manager: ConductorManager, cell: str = DEFAULT_CELL) -> None:
        self._servers, self._dispatcher, self._cell = manager.servers, manager.dispatcher, cell
        self._conf, self._ledger = manager.conf, manager.ledger
        self._default_zone: str = self._conf.default_availability_zone
        self._registrar = Registrar(manager.transitions, self._conf.enable_new_services)

    def acquire_hosts(self, request: OwnershipRequest) -> OwnershipReply:
        with self._ledger.transaction() as tx:
            reply = ownership.acquire(tx, request, self._conf.service_down_time)
        if reply.refusal:
            LOG.warning("Refused an agent named %s: %s", request.agent, reply.refusal)
        return reply

    def register(self, registration: Registration) -> RegistrationReply:
        registration = replace(registration, cell=self._cell)
        registered: Registered = self._ledger.write_batched(self._registrar.register, registration)
        self._dispatcher.drive(registered.waiting)
        return registered.reply

    def heartbeat(
        self, agent: str, identity: str, latest: Sequence[SeenCommand] = ()
    ) -> HeartbeatReply:
        beat = ownership.Heartbeat(agent, identity, self._cell, latest)
        reply: HeartbeatReply = self._ledger.write_batched(ownership.heartbeats, beat)
        return reply

    def report_result(self, result: CommandResult) -> None:
        if result.status is not ResultStatus.DONE:
            subject = f"{result.kind.capitalize()} {result.key[1]}"
            LOG.info("[%s] %s on %s: %s", result.request_id, subject, result.host, result.message)
        if waiting := self._dispatcher.handlers[result.kind].apply_result(result):
            self._dispatcher.drive([waiting])

    def report_progress(self, reports: list[Progress]) -> None:
        with self._ledger.transaction() as tx:
            for kind, handler in self._dispatcher.handlers.items():
                handler.record_progress(tx, [each for each in reports if each.kind == kind])

    def report_power(self, host: str, report: PowerReport) -> None:
        LOG.info("Host %s shows guest %s as %s", host, report.server_id, report.power or "gone")
        self._servers.apply(report.server_id, PowerReported(host, report))

    def resync(self, reports: list[ResyncReport]) -> dict[str, list[str]]:
        with self._ledger.read() as db:
            return resync.differences(db, reports)

    def check_group(self, host: str, server_id: str, generation: int) -> GroupCheck | None:
        upcall = late_check.Upcall(host, server_id, generation, self._default_zone)
        answer: GroupCheck | None = self._ledger.write_batched(late_check.answer, upcall)
        return answer

    def ping(self) -> None:
        pass
