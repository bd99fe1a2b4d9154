"""Powering silent hosts off. Any number of conductors try, and a row says whose turn it is."""

import logging
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace
from oslo_config.cfg import ConfigOpts

from conductor.manager import ConductorManager
from hostler.ledger import servers
from hostler.ledger.hosts import fences
from hostler.ledger.ledger import Ledger
from hostler.ledger.session import Reader, Transaction
from hostler.model.errors import ConfigError
from hostler.model.hosts import FRESH_DISK_KEY, FRESH_DISK_VALUE, Fence, FenceState, FenceStatus
from hostler.model.identity import Caller
from hostler.model.ids import request_id_for
from hostler.model.servers import Server

LOG = logging.getLogger(__name__)

# Hosts that fail one after another are as suspect as hosts that fail together.
CALM_SECONDS = 3600.0
_LONGEST_PAUSE = 3600.0
_UNDER_WAY = (FenceState.FENCING, FenceState.FENCED)
_MOST_OUTPUT_BYTES = 1000

# A result that is older than this says too little about the host as it is now.
_RESULT_LASTS_SECONDS = 30.0


class FencingPolicy(Struct, frozen=True, kw_only=True):
    delay: float
    max_hosts: int


class Fencer:
    def __init__(
        self,
        conf: ConfigOpts,
        ledger: Ledger,
        manager: ConductorManager,
        fence: Callable[[str], str | None],
        ping: Callable[[], None],
    ) -> None:
        self._ledger, self._manager, self._fence, self._ping = ledger, manager, fence, ping
        self._policy = FencingPolicy(delay=conf.fencing.delay, max_hosts=conf.fencing.max_hosts)
        self._timeout: float = conf.fencing.timeout
        self._longest_gap: float = conf.report_interval + conf.service_down_time
        self._watching_since: float | None = None
        self._last_check = 0.0

    def check(self) -> None:
        """A host has had no chance to speak while this conductor could not have heard it."""
        since, self._watching_since = self._watching_since, None  # until all of this succeeds
        now = self._ledger.clock()
        with self._ledger.read() as db:
            known, rows = self._review(db, now)
        if rows != known:
            rows = self._ledger.write(self._store_review)
        if not rows:
            return
        self._ping()
        if since is None or now - self._last_check > self._longest_gap:
            since = now
        due = any(is_due(fence, now) for fence in rows.values())
        if due and now - since >= self._policy.delay and (fence := self._ledger.write(self._take)):
            rows[fence.host] = self._run(fence)
        for fence in rows.values():
            if fence.state is FenceState.FENCED:
                self._evacuate(fence)
        self._watching_since, self._last_check = since, self._ledger.clock()

    def _review(self, db: Reader, now: float) -> tuple[dict[str, Fence], dict[str, Fence]]:
        known, statuses = fences.get_all(db), fences.statuses(db)
        any_up = bool(statuses) and fences.any_host_is_up(db)
        return known, review(known, statuses, any_up, self._policy, now)

    def _store_review(self, tx: Transaction) -> dict[str, Fence]:
        known, rows = self._review(tx, tx.now)
        changed = [fence for name, fence in rows.items() if fence != known.get(name)]
        fences.save(tx, changed, known.keys() - rows.keys())
        if withheld := [fence for fence in changed if fence.state is FenceState.WITHHELD]:
            names = ", ".join(sorted(fence.host for fence in withheld)[:10])
            LOG.warning("Not fencing %d hosts (%s): %s", len(withheld), names, withheld[0].note)
        return rows

    def _take(self, tx: Transaction) -> Fence | None:
        due = (f for f in self._store_review(tx).values() if is_due(f, tx.now))
        if fence := min(due, key=lambda each: (each.next_at, each.host), default=None):
            until = tx.now + self._timeout + _RESULT_LASTS_SECONDS
            fence = replace(
                fence, state=FenceState.FENCING, attempts=fence.attempts + 1, next_at=until
            )
            fences.save(tx, [fence])
        return fence

    def _run(self, fence: Fence) -> Fence:
        """A host that speaks meanwhile is off all the same, if the command succeeds."""
        LOG.warning("Fencing host %s, attempt %d", fence.host, fence.attempts)
        if failure := self._fence(fence.host):
            LOG.error("The fence command failed for %s, so nothing moves. %s", fence.host, failure)
        with self._ledger.transaction() as tx:
            if fences.get_all(tx).get(fence.host) != fence or tx.now >= fence.next_at:
                return fence
            if failure:
                fence = failed(fence, failure, self._policy, tx.now)
            else:
                until = tx.now + _RESULT_LASTS_SECONDS
                fence = replace(
                    fence, state=FenceState.FENCED, fenced_at=tx.now, next_at=until, note=""
                )
            fences.save(tx, [fence])
        return fence

    def _evacuate(self, fence: Fence) -> None:
        """Safe to repeat."""
        host = fence.host
        self._manager.hosts.set_forced_down(host, True)
        if self._ledger.recovery:  # the repair must first learn where its servers are
            return
        with self._ledger.read() as db:
            willing = [s.id for s in servers.on_hosts(db, [host]) if _takes_fresh_disk(s)]
        request_id = request_id_for(host, fence.fenced_at)
        caller = Caller("fencing", "fencing", frozenset({"admin"}), request_id)
        LOG.warning("[%s] Host %s is fenced and forced down; evacuating it", request_id, host)
        self._manager.plans.drain(caller, host, False, fresh_disk=tuple(willing))
        self._ledger.write(lambda tx: fences.save(tx, [replace(fence, state=FenceState.EVACUATED)]))


class FenceCommand:
    def __init__(self, conf: ConfigOpts) -> None:
        self._timeout: float = conf.fencing.timeout
        try:
            self.program, *self._arguments = shlex.split(conf.fencing.command)
        except ValueError as error:
            raise ConfigError(f"[fencing] command cannot be split into words: {error}") from None
        if shutil.which(self.program) is None:
            raise ConfigError(f"[fencing] command: {self.program} is no program that can be run")

    def run(self, host: str) -> str | None:
        """How it failed, or None if the host is off."""
        # A file, since a child that the command leaves behind would hold a pipe open.
        with tempfile.TemporaryFile() as output:
            try:
                process = subprocess.Popen(
                    [self.program, *self._arguments, host],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                    start_new_session=True,
                )
            except OSError as error:
                return f"It could not be run: {error.strerror}."
            try:
                if (status := process.wait(self._timeout)) == 0:
                    return None
                failure = f"It exited with {status}."
            except subprocess.TimeoutExpired:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
                failure = f"It did not end in {self._timeout:g} s."
            output.seek(max(0, output.seek(0, os.SEEK_END) - _MOST_OUTPUT_BYTES))
            said = " ".join(output.read(_MOST_OUTPUT_BYTES).decode(errors="replace").split())
        return f"{failure} It said {said!r}" if said else failure


def review(
    fences: Mapping[str, Fence],
    statuses: Mapping[str, FenceStatus],
    any_host_is_up: bool,
    policy: FencingPolicy,
    now: float,
) -> dict[str, Fence]:
    """The rows as they should be now."""
    kept: dict[str, Fence] = {}
    suspects: dict[str, Fence] = {}
    for name, host in statuses.items():
        fence = fences.get(name) or Fence(host=name, next_at=now + policy.delay)
        owes_evacuation = fence.state is FenceState.FENCED and host.forced_down
        if owes_evacuation or (fence.state in _UNDER_WAY and now < fence.next_at):
            kept[name] = fence
        elif not (host.heard or host.forced_down or host.disabled):
            suspects[name] = _as_suspect(fence, policy, now)
        elif fence.fenced_at is not None and now < fence.fenced_at + CALM_SECONDS:
            kept[name] = replace(fence, state=FenceState.EVACUATED)

    objection = None
    if (count := len(kept) + len(suspects)) > policy.max_hosts:
        objection = (
            f"{count} hosts are silent or newly fenced, "
            f"and [fencing] max_hosts allows {policy.max_hosts}."
        )
    elif not any_host_is_up:
        objection = "No host at all is up."
    for name, fence in suspects.items():
        why = "No conductor reaches its cell." if statuses[name].cut_off else objection
        if why:
            fence = replace(fence, state=FenceState.WITHHELD, note=why)
        elif fence.state is FenceState.WITHHELD:  # it may be about to return with the others
            fence = replace(fence, state=FenceState.WAITING, next_at=now + policy.delay, note="")
        kept[name] = fence
    return kept


def is_due(fence: Fence, now: float) -> bool:
    return fence.state in (FenceState.WAITING, FenceState.FAILED) and fence.next_at <= now


def failed(fence: Fence, failure: str, policy: FencingPolicy, now: float) -> Fence:
    pause = min(_LONGEST_PAUSE, policy.delay * 2 ** min(fence.attempts - 1, 20))
    return replace(fence, state=FenceState.FAILED, next_at=now + pause, note=failure)


def _as_suspect(fence: Fence, policy: FencingPolicy, now: float) -> Fence:
    if fence.state in _UNDER_WAY:
        return failed(fence, "Its conductor gave no result.", policy, now)
    if fence.state is FenceState.EVACUATED:
        return Fence(host=fence.host, next_at=now + policy.delay)
    return fence


def _takes_fresh_disk(server: Server) -> bool:
    return server.labels.metadata.get(FRESH_DISK_KEY) == FRESH_DISK_VALUE
