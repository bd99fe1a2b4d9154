"""What the API and the agents may ask of a conductor. Each step is recorded before it is sent."""

import copy
import logging
from collections.abc import Callable, Sequence
from random import Random
from typing import Self

from msgspec.structs import replace
from oslo_config.cfg import ConfigOpts

from conductor import metrics
from conductor.audit.report import Report
from conductor.hosts import force_down, ownership, resync
from conductor.hosts.registration import Registered, Registrar
from conductor.images.delete import delete_image
from conductor.images.store import ImageStore
from conductor.leases.service import LeaseService
from conductor.lifecycle.events import CommandFinished, Event, PowerReported, Requested
from conductor.lifecycle.transitions import ServerEvent, Transitions
from conductor.moves import create as move_intake
from conductor.moves.service import MoveService
from conductor.plans.service import PlanService
from conductor.purge.excess import Trimmer
from conductor.quotas import default_limits
from conductor.quotas.project_limits import LimitOptions
from conductor.repair.run import Repair, Repaired
from conductor.servers import blocked, late_check
from conductor.servers.create import ServerCreator
from conductor.servers.create_request import CreateRequest
from conductor.servers.rebuild import Rebuilds
from conductor.servers.validate import ValidationOptions, rehearsal_of
from conductor.tasks.dispatch import Dispatcher
from hostler.ledger import hosts
from hostler.ledger.ledger import Ledger
from hostler.ledger.servers import leftovers, progress
from hostler.model.decisions import DryRunResult
from hostler.model.errors import Conflict
from hostler.model.guests import (
    CommandResult,
    HeartbeatReply,
    Operation,
    OwnershipReply,
    OwnershipRequest,
    PowerReport,
    Progress,
    Registration,
    RegistrationReply,
    ResultStatus,
    ResyncReport,
    SeenCommand,
)
from hostler.model.hosts import DEFAULT_CELL
from hostler.model.identity import Caller
from hostler.model.plans import Headroom
from hostler.model.server_groups import GroupCheck
from hostler.model.servers import Server, Task

LOG = logging.getLogger(__name__)


class Workflows:
    def __init__(
        self, conf: ConfigOpts, ledger: Ledger, dispatcher: Dispatcher, random: Random
    ) -> None:
        self._conf, self._ledger, self._dispatcher = conf, ledger, dispatcher
        self._default_zone: str = conf.default_availability_zone
        self.transitions = Transitions(conf.scheduler.max_attempts)
        self.trimmer = Trimmer(conf, ledger)
        self._intake = ServerCreator(
            ValidationOptions.of(conf),
            default_limits(conf),
            LimitOptions.of(conf),
            self.trimmer.overrun,
            random,
        )
        self.leases = LeaseService(ledger, self.transitions, dispatcher)
        self.image_store = ImageStore(conf, ledger)
        self.rebuilds = Rebuilds(ValidationOptions.of(conf), ledger, self.transitions, dispatcher)
        accepting = move_intake.MoveCreator(
            ValidationOptions.of(conf), default_limits(conf), self.transitions, random
        )
        self.moves = MoveService(ledger, accepting, self.transitions, dispatcher)
        self.plans = PlanService(ledger, dispatcher, random)
        self._registrar = Registrar(self.transitions, conf.enable_new_services)
        self._cell = DEFAULT_CELL

    def in_cell(self, cell: str) -> Self:
        """The same workflows, for the agents on that cell's broker."""
        twin = copy.copy(self)
        twin._cell = cell
        return twin

    # For the API, which has authorised the caller.

    def create(self, order: CreateRequest) -> list[Server]:
        accepted: list[Server] = self._ledger.write_batched(self._intake.accept, order)
        self._dispatcher.drive(accepted)
        return accepted

    def rehearse(self, order: CreateRequest) -> DryRunResult:
        with self._ledger.read() as db:
            rehearsal = rehearsal_of(db, order, self._conf)
        return self._dispatcher.rehearse(rehearsal)

    def headroom(self) -> Headroom:
        return self._dispatcher.headroom()

    def act(self, caller: Caller, server_id: str, verb: Operation, by_admin: bool = False) -> None:
        self._apply(server_id, Requested(verb, caller, by_admin))

    def console_log(self, server: Server) -> str:
        refusal = f"Cannot read the console of server {server.id}"
        with self._ledger.read() as db:
            host = hosts.get_many(db, [server.host]).get(server.host) if server.host else None
        if host and not host.up:
            raise Conflict(f"{refusal}: its host is down.")
        output = self._dispatcher.console_log(host, server.id) if host else None
        if output is None:
            raise Conflict(f"{refusal}: it has no guest.")
        return output

    def repair(self, caller: Caller, audit: Callable[[], Report]) -> Repaired:
        return Repair(self._ledger, audit, self._dispatcher.examine, caller).run()

    def delete_image(self, image_id: str) -> None:
        self._ledger.write(lambda tx: delete_image(tx, image_id))
        self.call_off_builds(image_id)

    def call_off_builds(self, blocker_id: str) -> None:
        """After an image was withdrawn, or a project disabled."""
        blocked.call_off(self._ledger, self.transitions, self._dispatcher, blocker_id)

    def set_forced_down(self, host: str, forced: bool) -> None:
        with self._ledger.transaction() as tx:
            waiting = force_down.set_forced_down(tx, self.transitions, host, forced)
            owed = leftovers.on_hosts(tx, [host])
        self._dispatcher.drive(waiting)
        self._dispatcher.send(owed)

    # For agents: see `hostler.rpc.conductor.Conductor`.

    def register(self, registration: Registration) -> RegistrationReply:
        registration = replace(registration, cell=self._cell)
        registered: Registered
        registered = self._ledger.write_batched(self._registrar.register, registration)
        self._dispatcher.drive(registered.waiting)
        return registered.welcome

    def roll_call(self, roll: OwnershipRequest) -> OwnershipReply:
        with self._ledger.transaction() as tx:
            reception = ownership.call_roll(tx, roll, self._conf.service_down_time)
        if reception.refusal:
            LOG.warning("Refused an agent named %s: %s", roll.agent, reception.refusal)
        return reception

    def heartbeat(
        self, agent: str, identity: str, latest: Sequence[SeenCommand] = ()
    ) -> HeartbeatReply:
        beat = ownership.Heartbeat(agent, identity, self._cell, latest)
        pulse: HeartbeatReply = self._ledger.write_batched(ownership.heartbeats, beat)
        return pulse

    def finished(self, outcome: CommandResult) -> None:
        if outcome.result is not ResultStatus.DONE:
            LOG.info(
                "[%s] Server %s on %s: %s",
                outcome.request_id,
                outcome.server_id,
                outcome.host,
                outcome.message,
            )
        self._apply(outcome.server_id, CommandFinished(outcome))

    def progressed(self, reports: list[Progress]) -> None:
        self._ledger.write(lambda tx: progress.record(tx, reports))

    def sighted(self, host: str, sighting: PowerReport) -> None:
        LOG.info("Host %s shows guest %s as %s", host, sighting.server_id, sighting.power or "gone")
        self._apply(sighting.server_id, PowerReported(host, sighting))

    def recount(self, tallies: list[ResyncReport]) -> dict[str, list[str]]:
        with self._ledger.read() as db:
            return resync.differences(db, tallies)

    def check_group(self, host: str, server_id: str, generation: int) -> GroupCheck | None:
        upcall = late_check.Upcall(host, server_id, generation, self._default_zone)
        answer: GroupCheck | None = self._ledger.write_batched(late_check.answer, upcall)
        return answer

    def ping(self) -> None:
        pass

    def _apply(self, server_id: str, stimulus: Event) -> None:
        waiting: Server | None
        waiting = self._ledger.write_batched(
            self.transitions.apply, ServerEvent(server_id, stimulus)
        )
        if waiting:
            if waiting.task is Task.SCHEDULING and isinstance(stimulus, CommandFinished):
                LOG.info("[%s] Server %s will be placed again", waiting.request_id, server_id)
                metrics.RESCHEDULES[stimulus.outcome.result].inc()
            self._dispatcher.drive([waiting])
