"""A live migration, as its source sees it through. It may find one that a dead agent began."""

import logging
import math
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import libvirt
from msgspec.structs import replace

from compute_agent.drivers import CallTimedOut, DriverError, MayHaveLeft, Transfer
from compute_agent.drivers.libvirt import console, domains
from compute_agent.drivers.libvirt.connection import Connection, Deadline, Job
from compute_agent.drivers.libvirt.disks import DiskStore
from compute_agent.drivers.libvirt.migration import calls
from compute_agent.drivers.libvirt.migration import handoff as xml_migration
from compute_agent.drivers.libvirt.migration.calls import MigrationParameters, Presence
from compute_agent.drivers.libvirt.migration.remote_connection import RemoteConnection

LOG = logging.getLogger(__name__)

POLL_SECONDS = 0.2
ANSWER_SECONDS = 30.0  # for the destination's libvirt
DAEMON_SECONDS = 600.0  # for the host's own, which may restart
_HAS_COME = (Presence.ALIVE, Presence.ENDED)
# A pass over the memory must be this much smaller than every earlier one to count as a gain.
_SHRINKAGE = 0.95
# QEMU slows a guest further at every second pass.
_PASSES_WITHOUT_GAIN = 3


class Convergence:
    """Whether a live migration gets nearer to its end. Bytes flow even in one that never will."""

    def __init__(self, disk_bytes: int) -> None:
        self._disk_bytes = disk_bytes
        self._disk_sent = self._memory_sent = self._throttle = 0
        self._pass = self._gained_in_pass = 0
        self._least_disk_left = self._smallest_pass = math.inf

    def advanced(self, job: Mapping[str, Any]) -> bool:
        """Takes libvirt's statistics of the job, as often as the caller likes."""
        return any([self._disks_advanced(job), self._memory_advanced(job)])

    def _disks_advanced(self, job: Mapping[str, Any]) -> bool:
        sent = job.get(libvirt.VIR_DOMAIN_JOB_DISK_PROCESSED, 0)
        left = job.get(libvirt.VIR_DOMAIN_JOB_DISK_REMAINING, 0)
        # Once the memory is on its way, the disks only keep up with the guest's writes.
        if sent <= self._disk_sent or not left or self._memory_sent:
            return False
        is_least = left < self._least_disk_left
        self._disk_sent, self._least_disk_left = sent, min(left, self._least_disk_left)
        return bool(is_least or sent <= 2 * self._disk_bytes)

    def _memory_advanced(self, job: Mapping[str, Any]) -> bool:
        sent = job.get(libvirt.VIR_DOMAIN_JOB_MEMORY_PROCESSED, 0)
        if sent <= self._memory_sent:
            return False
        self._memory_sent = sent
        if (number := job.get(libvirt.VIR_DOMAIN_JOB_MEMORY_ITERATION, 0)) > self._pass:
            size = job.get(libvirt.VIR_DOMAIN_JOB_MEMORY_REMAINING, 0)
            throttle = job.get(libvirt.VIR_DOMAIN_JOB_AUTO_CONVERGE_THROTTLE, 0)
            if size < _SHRINKAGE * self._smallest_pass:
                self._smallest_pass, self._gained_in_pass = size, number
            if throttle > self._throttle:
                self._throttle, self._gained_in_pass = throttle, number
            self._pass = number
        return self._pass - self._gained_in_pass <= _PASSES_WITHOUT_GAIN


class LiveMigration:
    def __init__(
        self,
        connection: Connection,
        store: DiskStore,
        options: Any,
        server_id: str,
        transfer: Transfer,
        remote: RemoteConnection,
        deadline: Deadline,
        on_progress: Callable[[], None],
    ) -> None:
        self._change, self._on_progress = connection.change, on_progress
        self._connection, self._call = connection, connection.call
        self._store, self._options, self._id = store, options, server_id
        self._transfer, self._remote, self._deadline = transfer, remote, deadline

    def run(self, generation: int) -> None:
        migration, convergence = None, Convergence(self._disk_bytes())
        under_way = self._call(calls.outgoing_job, self._id) is not None
        if not under_way and self._call(calls.presence, self._id) is Presence.ALIVE:
            migration = self._begin(generation)
        try:
            stopped_for = self._watch(migration, convergence)
            error = migration.error if migration else None
            if has_left := (migration is not None and error is None) or self._has_left():
                self._change(domains.remove, self._id)
        except CallTimedOut:
            raise
        except DriverError as doubt:
            raise MayHaveLeft(str(doubt)) from None
        if not has_left:
            raise DriverError(
                stopped_for or str(error or "The guest did not leave, or is missing.")
            )
        self._deliver_log()

    def _begin(self, generation: int) -> Job[None]:
        remote, check, transfer = self._remote, self._deadline.check, self._transfer
        check()
        paused = self._change(calls.make_ready, self._id)
        folder = remote.find_staging().result(check)
        if remote.find_guest().result(check) is not Presence.ABSENT:
            raise DriverError("The destination has a copy of the guest already.")
        metadata = self._call(domains.existing_metadata, self._id)
        disks = self._store.existing(self._id, metadata.disks)
        if transfer.shared:
            folder = folder.with_name(disks.name)
        else:
            capacities = self._call(calls.capacities, self._id)
            remote.lay_out(disks, capacities, check).result(check)
        handoff = remote.handoff
        # With an older generation, a late discard from an earlier move could take it for stale.
        metadata = replace(
            metadata,
            generation=generation,
            disks=folder.name,
            fit=handoff.fit,
            move=transfer.move_id,
            paused=False,  # until it has arrived, its pause is the migration's
            came_paused=paused,
        )
        running, stored = (
            xml_migration.rewrite(xml, handoff, metadata, disks.folder, folder)
            for xml in self._call(calls.definitions, self._id)
        )
        check()
        return remote.migrate(
            MigrationParameters(
                peer_uri=remote.peer_uri,
                address=handoff.address,
                stream_uri=f"tcp://{handoff.address_in_uri}",
                running_xml=running,
                stored_xml=stored,
                copies_disks=not transfer.shared,
                tls=self._options.live_migration_tls,
                bandwidth=self._options.live_migration_bandwidth,
            )
        )

    def _watch(self, migration: Job[None] | None, convergence: Convergence) -> str | None:
        """Wait until none is under way. Returns why it was told to stop, if it was."""
        reason, heard_at = None, time.monotonic()
        while True:
            ended = migration is None or migration.done
            try:
                job = self._call(calls.outgoing_job, self._id)
                if ended and job is None:
                    return reason
                heard_at = time.monotonic()
                if job and convergence.advanced(job):
                    self._on_progress()
            except DriverError:
                # Until its own call has ended, the migration may even be yet to begin.
                if ended and time.monotonic() - heard_at > DAEMON_SECONDS:
                    raise
            if not reason and (reason := self._deadline.why_stop()):
                # The abort itself may have to wait for the receiver.
                LOG.warning("Aborting the live migration of guest %s: %s", self._id, reason)
            if reason:
                # At every turn, since one that has yet to begin cannot be aborted.
                with suppress(DriverError):
                    self._change(calls.abort, self._id)
            time.sleep(POLL_SECONDS)

    def _disk_bytes(self) -> int:
        """Of those that QEMU copies."""
        if not self._transfer.shared:
            with suppress(DriverError):  # it may have left under an earlier agent
                return sum(self._call(calls.capacities, self._id).values())
        return 0

    def _has_left(self) -> bool:
        """libvirt leaves it to us if a daemon or their connection failed near the end."""
        here = self._call(calls.presence, self._id)
        if here is Presence.ALIVE:
            return False
        there = self._ask_destination(insist=here is Presence.IN_TRANSIT)
        if there in _HAS_COME:
            return True
        if here is Presence.IN_TRANSIT:
            if there is Presence.IN_TRANSIT:  # it has not run there
                self._remote.remove_guest().result(_soon().check)
            self._change(calls.resume, self._id)
        return False

    def _ask_destination(self, insist: bool) -> Presence:
        """A guest that is paused here must not go on while it may be running there."""
        while True:
            try:
                return self._remote.find_guest().result(_soon().check)
            except DriverError as error:
                if not insist or self._deadline.why_stop():
                    raise DriverError(f"The destination cannot be asked: {error}") from None
            time.sleep(1)

    def _deliver_log(self) -> None:
        """Only now is it complete."""
        if self._transfer.shared:
            return
        try:
            disks = self._store.used_by(self._id, self._transfer.source)
            log = console.read(self._connection, disks.console_log, console.KEPT_BYTES)
            self._remote.deliver_log(log).result(_soon().check)
        except (DriverError, OSError) as error:
            LOG.warning("Guest %s has moved without its console log: %s", self._id, error)


def _soon() -> Deadline:
    return Deadline(ANSWER_SECONDS, f"No answer came in {ANSWER_SECONDS:g} s.")
