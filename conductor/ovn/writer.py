"""One conductor at a time writes to OVN.

It holds that turn by renewing the status in the ledger. That only keeps conductors from fighting:
what stops one that froze and wakes late is the fence in the northbound database.
"""

import logging
import math
import time
import uuid
from collections.abc import Callable, Collection

from msgspec.structs import replace
from oslo_config.cfg import ConfigOpts
from prometheus_client import Counter

from conductor.ovn.northbound import Northbound, Outdated
from conductor.ovn.northd import NorthdWatcher
from conductor.ovn.ovsdb import NORTHBOUND, SOUTHBOUND, Connection, Database, OvnUnavailable
from conductor.ovn.southbound import GatewayWatcher
from conductor.ovn.sync import Sync
from hostler.ledger.ledger import Ledger
from hostler.ledger.networking import ovn
from hostler.ledger.session import Transaction
from hostler.model.networking.ovn_status import LEASE_SECONDS, NORTHD_IS_AWAY, OvnStatus
from hostler.runtime import health

LOG = logging.getLogger(__name__)

_RENEW_SECONDS = LEASE_SECONDS / 5
_REPORT_SECONDS = 0.1  # while changes keep coming
_RECONNECT_SECONDS = 1.0
_RETRY_SECONDS = 30.0
# An edit of a row in the instant in which the writer changes it too goes unnoticed until then.
_FULL_SYNC_SECONDS = 3600.0

_FULL_SYNCS = Counter("hostler_ovn_full_syncs", "Full syncs of OVN that were begun.", ["cause"])

# Given the ids of servers whose ports were written, it returns those that must wait longer.
Release = Callable[[Collection[str]], set[str]]


class Writer:
    def __init__(
        self, conf: ConfigOpts, ledger: Ledger, release: Release = lambda _ids: set()
    ) -> None:
        self._conf, self._ledger, self._release = conf, ledger, release
        self._database = Database(conf, NORTHBOUND)
        self.watcher = GatewayWatcher(Database(conf, SOUTHBOUND))
        self._id = str(uuid.uuid4())
        self._connection: Connection | None = None
        self._northbound: Northbound
        self._northd: NorthdWatcher
        self._sync: Sync
        self._status = OvnStatus()  # as last read or written
        self._full_sync_cause: str | None = None
        self._tried_at = self._retried_at = self._full_sync_at = self._checked_at = -math.inf
        self._problem: str | None = None
        self._stopping = False

    @property
    def is_writing(self) -> bool:
        return self._connection is not None

    def run(self) -> None:
        """If it is this conductor's turn, write until OVN has all that the ledger has."""
        try:
            if self._connection or self._take_turn():
                self._catch_up()
        except Outdated as error:
            LOG.warning("OVN's northbound database will be read afresh: %s", error)
            self._disconnect()
            self._tried_at = -math.inf
        except OvnUnavailable as error:
            self._disconnect()
            self._note_outage(error)
        except BaseException:
            self._disconnect()  # the batch in hand is in no backlog
            raise

    def interrupt(self) -> None:
        self._stopping = True

    def close(self) -> None:
        """Give up the turn, so that another conductor need not wait for it."""
        self._disconnect()
        self.watcher.close()
        health.clear_warning("ovn")
        if self._status.writer == self._id:
            with self._ledger.transaction() as tx:
                if (status := ovn.status(tx)).writer == self._id:
                    ovn.save_status(tx, replace(status, seen_at=0.0))

    def _take_turn(self) -> bool:
        now = self._ledger.clock()
        if 0 <= now - self._tried_at < _RECONNECT_SECONDS:
            return False
        self._tried_at = now
        with self._ledger.read() as db:
            self._status, cloud_ids = ovn.status(db), ovn.cloud_ids(db)
        if not self._is_open(self._status, now):
            self._note(None)
            return False
        self._connection = self._database.connect()
        self._northbound = Northbound(self._connection, cloud_ids)
        # Read before the turn is taken, so a conductor that freezes here cannot oust a later one.
        last_writer = self._northbound.last_writer()
        with self._ledger.transaction() as tx:
            status = ovn.status(tx)
            if won := self._is_open(status, tx.now):
                self._save(tx, replace(status, cloud_id=cloud_ids[0]), None)
        if not won:
            self._disconnect()
            return False
        self._northbound.take_over(last_writer, f"{self._conf.host} {uuid.uuid4()}")
        LOG.info("This conductor writes to OVN, at %s", self._connection.remote)
        self._note(None)
        self._sync = Sync(self._ledger, self._northbound, self._conf.ovn.dns_servers, self._renew)
        timeout, synced_at = self._conf.ovn.timeout, self._status.synced_for_all
        self._northd = NorthdWatcher(self._connection, timeout, synced_at)
        self._full_sync_cause = "start"
        return True

    def _is_open(self, status: OvnStatus, now: float) -> bool:
        """A writer that cannot reach OVN gives way to a conductor that can."""
        return status.writer == self._id or status.outage(now) not in (None, NORTHD_IS_AWAY)

    def _catch_up(self) -> None:
        sync, reported_at, wrote = self._sync, time.monotonic(), False
        while not self._stopping:
            self._find_work()
            if not sync.backlog:
                break
            sync.write_batch()
            wrote = True
            if time.monotonic() - reported_at > _REPORT_SECONDS:
                self._report()
                reported_at, wrote = time.monotonic(), False
        if wrote or sync.servers or self._is_due(self._status.seen_at, _RENEW_SECONDS):
            self._report()

    def _find_work(self) -> None:
        sync = self._sync
        if self._is_due(self._checked_at, _RENEW_SECONDS / 2):
            self._northbound.write({})
            self._checked_at = self._ledger.clock()
            is_away = self._northd.is_away(self._northbound.writes, self._status.synced_for_all)
            self._note(NORTHD_IS_AWAY if is_away else None)
        sync.use_gateways(self.watcher.gateways)
        cause = self._full_sync_cause or (None if sync.follow_log() else "gap")
        if not cause and self._northbound.edited and not sync.backlog.has_full_sync():
            cause = "edit"
        if not cause and self._is_due(self._full_sync_at, _FULL_SYNC_SECONDS):
            cause = "routine"
        if cause:
            LOG.log(logging.DEBUG if cause == "routine" else logging.INFO, "Full sync: %s", cause)
            _FULL_SYNCS.labels(cause).inc()
            self._full_sync_cause = None
            self._full_sync_at = self._retried_at = self._ledger.clock()
            sync.start_over(self._status.synced_for_all, cause not in ("gap", "repair"))
        elif self._is_due(self._retried_at, _RETRY_SECONDS):
            self._retried_at = self._ledger.clock()
            sync.retry_refused()

    def _report(self) -> None:
        sync = self._sync
        with self._ledger.transaction() as tx:
            status = self._own_status(tx)
            if status.full_sync_wanted:
                self._full_sync_cause = "repair"
            if self._problem:  # what is written does not take effect
                status = replace(status, synced_at=self._northd.passed_on_at, behind={})
            else:
                status = sync.progress(tx, status)
            self._save(tx, replace(status, full_sync_wanted=False), self._problem)
        if sync.servers:
            sync.servers = set() if self._problem else self._release(sync.servers)

    def _renew(self) -> None:
        if self._is_due(self._status.seen_at, _RENEW_SECONDS):
            with self._ledger.transaction() as tx:
                self._save(tx, self._own_status(tx), self._problem)

    def _own_status(self, tx: Transaction) -> OvnStatus:
        status = ovn.status(tx)
        if status.writer != self._id:
            raise Outdated(f"Its writer is now the conductor on {status.writer_name}.")
        return status

    def _save(self, tx: Transaction, status: OvnStatus, problem: str | None) -> None:
        writer = {"writer": self._id, "writer_name": self._conf.host}
        self._status = replace(status, seen_at=tx.now, problem=problem, **writer)
        ovn.save_status(tx, self._status)

    def _note_outage(self, error: OvnUnavailable) -> None:
        self._note(error.summary, str(error))
        with self._ledger.transaction() as tx:
            status = ovn.status(tx)
            if status.writer == self._id or status.is_vacant(tx.now):
                self._save(tx, status, self._problem)

    def _note(self, problem: str | None, details: str | None = None) -> None:
        """One line as an outage begins, and one as it ends."""
        if problem == self._problem:
            return
        self._problem = problem
        if problem:
            LOG.warning("Changes of networks will wait: %s", details or problem)
            health.report_warning("ovn", problem)
        else:
            LOG.info("Changes of networks reach OVN again")
            health.clear_warning("ovn")

    def _is_due(self, last: float, interval: float) -> bool:
        return not 0 <= self._ledger.clock() - last < interval

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None
