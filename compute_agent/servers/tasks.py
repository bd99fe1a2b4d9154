"""A server's side of `compute_agent.tasks`: from a command to the driver, and to a true result."""

import logging
from collections.abc import Collection
from typing import Any

from msgspec.structs import replace

from compute_agent.drivers import (
    CallTimedOut,
    CannotQuiesce,
    Driver,
    DriverError,
    Guest,
    MayHaveLeft,
)
from compute_agent.hosts.context import Context
from compute_agent.images.upload import ImageUpload, UploadRefused
from compute_agent.servers import late_check, operations
from compute_agent.servers.late_check import Refusal
from compute_agent.servers.power_reports import in_boot
from compute_agent.tasks.commands import TaskHandler
from compute_agent.tasks.locks import Lock, Locks
from compute_agent.tasks.steps import Do, Signal, Slots, Steps
from hostler.model.guest_specs import ImageTarget
from hostler.model.guests import Operation, Power, ServerCommand, ServerResult
from hostler.model.server_groups import GroupCheck
from hostler.model.tasks import ResultStatus

LOG = logging.getLogger(__name__)

MAX_DETAIL = 2000


class ServerTasks(TaskHandler[ServerCommand, Guest]):
    def __init__(self, context: Context, driver: Driver, locks: Locks) -> None:
        super().__init__(context, driver, locks)
        self._builds = Slots(context.settings.max_concurrent_builds)
        self._snapshots = Slots(context.settings.max_concurrent_snapshots)
        self._uploads: dict[str, ImageUpload] = {}  # by server, while the driver has them
        self._turns: dict[str, Signal] = {}  # by image, while its snapshot waits for a slot

    def received(self, command: ServerCommand) -> None:
        self._context.remember(command)
        if command.guest and self._locks.has(command.key):
            for image in command.guest.downloads:
                self._driver.renew_ticket(image)
        upload = self._uploads.get(command.server_id)
        if upload and command.image and command.image.id == upload.target.id:
            upload.target = command.image
        if command.image and command.image.deleted and command.image.id in self._turns:
            self._snapshots.let_pass(command.image.project_id, self._turns[command.image.id])

    def ignored(self, record: ServerResult) -> None:
        # As a rule it was a late copy. If not, conductors must hear of the newer one.
        self._context.remember(record)

    def progressed(self) -> Collection[str]:
        saving = [id_ for id_, upload in self._uploads.items() if upload.take_progress()]
        return [*self._driver.progressed(), *saving]

    def observe(self, resource_id: str) -> Do:
        return Do(self._driver.guest, resource_id)

    def perform(
        self, lock: Lock, command: ServerCommand, observed: Guest | None
    ) -> Steps[ServerResult]:
        result = yield from self._carry_out(lock, command, observed)
        rebuilt = result.done and command.operation is Operation.REBUILD
        if not command.asks_for_disks or result.gone or rebuilt:
            return result
        made_at = yield Do(self._driver.disks_made_at, command.server_id)
        return replace(result, disks_made_at=made_at)

    def _carry_out(
        self, lock: Lock, command: ServerCommand, observed: Guest | None
    ) -> Steps[ServerResult]:
        if operations.is_done(command, observed):
            return _result(command, ResultStatus.DONE, observed)
        if observed is None and operations.needs_a_guest(command):
            return _result(command, ResultStatus.FAILED, None, "The server's guest is missing.")
        if command.image:
            return (yield from self._snapshot(lock, command, command.image))
        carry_out = self._build if operations.is_a_build(command) else self._call_driver
        return (yield from carry_out(lock, command, observed))

    def _build(
        self, lock: Lock, command: ServerCommand, guest: Guest | None
    ) -> Steps[ServerResult]:
        """It waits for the late check and for a slot without its lock."""
        self._locks.release(lock)
        self._locks.check(lock)
        answer = None
        if command.in_hard_group and self._context.settings.check_groups:
            answer = yield from late_check.ask(
                self._context, command, lambda: self._locks.check(lock)
            )
        if refusal := (yield from self._judge(command, answer)):
            yield from self._locks.acquire(lock)
            return (yield from self._decline(command, refusal))

        waited = yield from self._builds.take()
        try:
            yield from self._locks.acquire(lock)
            if waited:
                guest = yield self.observe(command.server_id)
                if refusal := (yield from self._judge(command, answer)):
                    return (yield from self._decline(command, refusal))
            return (yield from self._call_driver(lock, command, guest))
        finally:
            self._builds.give_back()

    def _snapshot(
        self, lock: Lock, command: ServerCommand, target: ImageTarget
    ) -> Steps[ServerResult]:
        """It waits for a slot without its lock, so that a delete need not."""
        self._locks.release(lock)
        self._locks.check(lock)
        turn = self._turns[target.id] = Signal()
        try:
            yield from self._snapshots.take(target.project_id, turn)
        finally:
            self._turns.pop(target.id, None)
        try:
            yield from self._locks.acquire(lock)
            boot_id = yield Do(self._driver.boot_id)
            upload = ImageUpload(self._context.uploader, target, lock.aborted)
            self._uploads[command.server_id] = upload
            try:
                result = yield from self._call_driver(lock, command, None, upload)
            finally:
                del self._uploads[command.server_id]
        finally:
            self._snapshots.give_back()
        if result.power is not Power.RUNNING and not (yield from in_boot(self._driver, boot_id)):
            # With this result the guest would count as stopped, and not be started again.
            raise DriverError("The host has begun to shut down.")
        return result

    def _judge(
        self, command: ServerCommand, answer: GroupCheck | Refusal | None
    ) -> Steps[Refusal | None]:
        if not isinstance(answer, GroupCheck):
            return answer
        return late_check.judge(command, answer, (yield Do(self._driver.guests)))

    def _decline(self, command: ServerCommand, refusal: Refusal) -> Steps[ServerResult]:
        guest = yield self.observe(command.server_id)
        message, detail, hosts = refusal
        return _result(command, ResultStatus.DECLINED, guest, message, detail, named_hosts=hosts)

    def _call_driver(
        self,
        lock: Lock,
        command: ServerCommand,
        before: Guest | None,
        upload: ImageUpload | None = None,
    ) -> Steps[ServerResult]:
        """The power is always what the hypervisor shows, never what the command should give."""
        operation, server_id = command.operation, command.server_id
        returned = error = removal_error = None
        try:
            returned = yield operations.driver_call(self._driver, command, before, lock, upload)
        except Exception as failure:
            error = _unless_timed_out(failure)
        if command.removes:
            removal_error = error
        elif error and operation is Operation.SPAWN and before is None:
            # No other failure removes anything. After a rebuild the old disks may be whole, and in
            # a move only conductors know which copy counts.
            try:
                yield Do(self._driver.destroy, server_id)
            except Exception as failure:
                removal_error = _unless_timed_out(failure)

        guest = yield self.observe(server_id)
        if removal_error and guest is None and not command.transfer:
            # Parts of it may be left, and outside a move no power would release the claim.
            raise removal_error
        if error:
            detail = f"{type(error).__name__}: {error}"
        elif (guest is not None) != operations.leaves_a_guest(command):
            detail = "The guest is still there." if guest else "The guest vanished at once."
        else:
            handoff = returned if operation is Operation.PREPARE else None
            return _result(command, ResultStatus.DONE, guest, handoff=handoff)
        message = operations.failure_of(operation)
        if isinstance(error, UploadRefused | CannotQuiesce):
            message, detail = str(error), ""
        unsure = isinstance(error, MayHaveLeft) and guest and guest.power is not Power.RUNNING
        status = ResultStatus.UNSURE if unsure else ResultStatus.FAILED
        return _result(command, status, guest, message, detail)


def _unless_timed_out(error: Exception) -> Exception:
    if isinstance(error, CallTimedOut):  # it may yet succeed, so no result would be true
        raise error
    LOG.debug("The driver failed", exc_info=True)
    return error


def _result(
    command: ServerCommand,
    status: ResultStatus,
    guest: Guest | None,
    message: str = "",
    detail: str = "",
    **more: Any,
) -> ServerResult:
    return ServerResult(
        host=command.host,
        server_id=command.server_id,
        generation=command.generation,
        status=status,
        power=guest.power if guest else None,
        message=message,
        # A foreign error may quote a file name that is not UTF-8, which JSON cannot hold.
        detail=detail and detail[:MAX_DETAIL].encode(errors="replace").decode(),
        request_id=command.request_id,
        image_id=command.image.id if command.image else None,
        machine=guest.machine if guest else None,
        of_move=command.operation in operations.MOVE_STEPS,
        signature=command.signature,
        **more,
    )
