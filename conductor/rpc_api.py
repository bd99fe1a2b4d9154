"""What agents may ask of a conductor. `hostler.rpc.conductor.Conductor` describes each call."""

import logging
from collections.abc import Sequence

from msgspec.structs import replace

from conductor import metrics
from conductor.hosts import ownership, resync
from conductor.hosts.registration import Registered, Registrar
from conductor.lifecycle.events import CommandFinished, PowerReported
from conductor.operations import Operations
from conductor.servers import late_check
from hostler.ledger import servers
from hostler.model.guests import (
    HeartbeatReply,
    OwnershipReply,
    OwnershipRequest,
    PowerReport,
    Progress,
    Registration,
    RegistrationReply,
    ResultStatus,
    ResyncReport,
    SeenCommand,
    ServerResult,
)
from hostler.model.hosts import DEFAULT_CELL
from hostler.model.server_groups import GroupCheck
from hostler.model.servers import Task

LOG = logging.getLogger(__name__)


class AgentEndpoint:
    """For the agents on one cell's broker."""

    def __init__(self, operations: Operations, cell: str = DEFAULT_CELL) -> None:
        self._operations, self._cell = operations, cell
        self._conf, self._ledger = operations.conf, operations.ledger
        self._default_zone: str = self._conf.default_availability_zone
        self._registrar = Registrar(operations.transitions, self._conf.enable_new_services)

    def acquire_hosts(self, request: OwnershipRequest) -> OwnershipReply:
        with self._ledger.transaction() as tx:
            reply = ownership.acquire(tx, request, self._conf.service_down_time)
        if reply.refusal:
            LOG.warning("Refused an agent named %s: %s", request.agent, reply.refusal)
        return reply

    def register(self, registration: Registration) -> RegistrationReply:
        registration = replace(registration, cell=self._cell)
        registered: Registered = self._ledger.write_batched(self._registrar.register, registration)
        self._operations.dispatcher.drive(registered.waiting)
        return registered.reply

    def heartbeat(
        self, agent: str, identity: str, latest: Sequence[SeenCommand] = ()
    ) -> HeartbeatReply:
        beat = ownership.Heartbeat(agent, identity, self._cell, latest)
        reply: HeartbeatReply = self._ledger.write_batched(ownership.heartbeats, beat)
        return reply

    def report_result(self, result: ServerResult) -> None:
        if result.status is not ResultStatus.DONE:
            LOG.info(
                "[%s] Server %s on %s: %s",
                result.request_id,
                result.server_id,
                result.host,
                result.message,
            )
        waiting = self._operations.servers.apply(result.server_id, CommandFinished(result))
        if waiting and waiting.task is Task.SCHEDULING:
            LOG.info("[%s] Server %s will be placed again", waiting.request_id, waiting.id)
            metrics.RESCHEDULES[result.status].inc()

    def report_progress(self, reports: list[Progress]) -> None:
        self._ledger.write(lambda tx: servers.record_progress(tx, reports))

    def report_power(self, host: str, report: PowerReport) -> None:
        LOG.info("Host %s shows guest %s as %s", host, report.server_id, report.power or "gone")
        self._operations.servers.apply(report.server_id, PowerReported(host, report))

    def resync(self, reports: list[ResyncReport]) -> dict[str, list[str]]:
        with self._ledger.read() as db:
            return resync.differences(db, reports)

    def check_group(self, host: str, server_id: str, generation: int) -> GroupCheck | None:
        upcall = late_check.Upcall(host, server_id, generation, self._default_zone)
        answer: GroupCheck | None = self._ledger.write_batched(late_check.answer, upcall)
        return answer

    def ping(self) -> None:
        pass
