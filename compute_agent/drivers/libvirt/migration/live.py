"""A live migration, as its source sees it through. It may find one that a dead agent began."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from compute_agent.drivers.base import CallTimedOut, DriverError, MayHaveLeft
from compute_agent.drivers.libvirt import console, domains
from compute_agent.drivers.libvirt.connection import Connection, Deadline, Job
from compute_agent.drivers.libvirt.disks import DiskStore
from compute_agent.drivers.libvirt.migration import calls
from compute_agent.drivers.libvirt.migration import handoff as xml_migration
from compute_agent.drivers.libvirt.migration.calls import MigrationParameters, Presence
from compute_agent.drivers.libvirt.migration.remote_connection import RemoteConnection
from compute_agent.drivers.libvirt.progress import Convergence
from hostler.model.moves import Transfer

LOG = logging.getLogger(__name__)

POLL_SECONDS = 0.2
ANSWER_SECONDS = 30.0  # for the destination's libvirt
DAEMON_SECONDS = 600.0  # for the host's own, which may restart
_HAS_COME = (Presence.ALIVE, Presence.ENDED)


class LiveMigration:
    def __init__(
        self,
        connection: Connection,
        store: DiskStore,
        options: Any,
        server_id: str,
        transfer: Transfer,
        courier: RemoteConnection,
        patience: Deadline,
        on_progress: Callable[[], None],
    ) -> None:
        self._change, self._on_progress = connection.change, on_progress
        self._call, self._console = connection.call, console.Reader(connection)
        self._store, self._options, self._id = store, options, server_id
        self._transfer, self._courier, self._patience = transfer, courier, patience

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
        courier, check, transfer = self._courier, self._patience.check, self._transfer
        check()
        paused = self._change(calls.make_ready, self._id)
        folder = courier.find_inbox().result(check)
        if courier.find_guest().result(check) is not Presence.ABSENT:
            raise DriverError("The destination has a copy of the guest already.")
        mark = self._call(domains.existing_mark, self._id)
        disks = self._store.existing(self._id, mark.disks)
        if transfer.shared:
            folder = folder.with_name(disks.name)
        else:
            capacities = self._call(calls.capacities, self._id)
            courier.lay_out(disks, capacities, check).result(check)
        handoff = courier.handoff
        # With an older generation, a late discard from an earlier move could take it for stale.
        mark = replace(
            mark,
            generation=generation,
            disks=folder.name,
            fit=handoff.fit,
            move=transfer.move_id,
            paused=False,  # until it has arrived, its pause is the migration's
            came_paused=paused,
        )
        running, stored = (
            xml_migration.rewrite(xml, handoff, mark, disks.folder, folder)
            for xml in self._call(calls.definitions, self._id)
        )
        check()
        return courier.migrate(
            MigrationParameters(
                peer_uri=courier.peer_uri,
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
            if not reason and (reason := self._patience.why_stop()):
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
                self._courier.remove_guest().result(_soon().check)
            self._change(calls.resume, self._id)
        return False

    def _ask_destination(self, insist: bool) -> Presence:
        """A guest that is paused here must not go on while it may be running there."""
        while True:
            try:
                return self._courier.find_guest().result(_soon().check)
            except DriverError as error:
                if not insist or self._patience.why_stop():
                    raise DriverError(f"The destination cannot be asked: {error}") from None
            time.sleep(1)

    def _deliver_log(self) -> None:
        """Only now is it complete."""
        if self._transfer.shared:
            return
        try:
            disks = self._store.used_by(self._id, self._transfer.source)
            log = self._console.read(disks.console_log, console.KEPT_BYTES)
            self._courier.deliver_log(log).result(_soon().check)
        except (DriverError, OSError) as error:
            LOG.warning("Guest %s has moved without its console log: %s", self._id, error)


def _soon() -> Deadline:
    return Deadline(ANSWER_SECONDS, f"No answer came in {ANSWER_SECONDS:g} s.")
