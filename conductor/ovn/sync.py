"""Bringing the northbound database to what the ledger says, a batch at a time."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice

from msgspec.structs import replace

from conductor.ovn import facts as ledger_facts
from conductor.ovn.backlog import FOR_ALL, FOR_NONE, Backlog
from conductor.ovn.mapping import KINDS, changes_access, render
from conductor.ovn.mapping.values import ADDRESS_PAIRS, GATEWAYS, HOST, Facts, Gateways, Rendering
from conductor.ovn.northbound import Northbound, Outdated, project_of
from conductor.ovn.relation import Relation
from conductor.ovn.rows import DHCP_OPTIONS, Key, Row
from hostler.ledger import change_log
from hostler.ledger.ledger import Ledger
from hostler.ledger.networking import ovn
from hostler.ledger.session import Reader, Transaction
from hostler.model.errors import Unavailable
from hostler.model.networking.ovn_status import OvnStatus
from hostler.model.networking.security_groups import SecurityGroup
from hostler.model.networking.subnets import Subnet
from hostler.runtime import timeslice

LOG = logging.getLogger(__name__)

BATCH = 100
_KEYS_PER_READ = 1000
_MOST_REFUSED = 1000  # that the status names
_CLOCK_MARGIN_SECONDS = 2.0  # for conductors whose clocks differ
_RANK = {kind: rank for rank, kind in enumerate(KINDS)}


_Rendered = tuple[Facts, dict[Key, Rendering]]


class Sync:
    """It lasts as long as its connection. Each batch is rendered from the ledger as it then is."""

    def __init__(
        self,
        ledger: Ledger,
        northbound: Northbound,
        dns_servers: Sequence[str],
        keep_alive: Callable[[], None],
    ) -> None:
        self._ledger, self._northbound = ledger, northbound
        self._dns_servers, self._keep_alive = dns_servers, keep_alive
        self._position: tuple[float | None, int] = (None, 0)
        self._needs, self._follows = Relation(), Relation()
        self._chassis: dict[str, str | None] = {}  # of the hosts that ports are bound to
        self._gateways: Gateways | None = None
        self._touched: set[Key] = set()  # queued since the last batch
        self.backlog = Backlog()
        self._read_at = 0.0  # every earlier change is written, or in the backlog
        self.refused: dict[Key, str] = {}
        self.servers: set[str] = set()  # whose ports it has written; the caller empties it

    def start_over(self, synced_at: float, trust_log: bool) -> None:
        """Queue everything. All that changed before `synced_at` is taken to be in force.

        With `trust_log`, nobody waits for what OVN has and the log does not name since then.
        """
        self._chassis.clear()
        self._northbound.load(self._keep_alive)
        held = dict.fromkeys(self._northbound.keys())
        with self._ledger.snapshot() as db:
            if not (trust_log and self._replay_log(db, synced_at)):
                self._position, self._read_at = ovn.position(db), self._ledger.clock()
                trust_log = False
            stored = dict.fromkeys(ledger_facts.all_keys(db))
        # What is gone goes first, so that no port can join a group that still has a deleted rule.
        gone = [key for key in timeslice.paced(held, 1000) if key not in stored]
        for keys in _in_parts(sorted(gone, key=_rank, reverse=True), BATCH):
            self._write_or_split(dict.fromkeys(keys, synced_at))
            self._keep_alive()
        for key in timeslice.paced(sorted(stored, key=_rank), 1000):
            if not (trust_log and key in held):
                self.backlog.add(FOR_ALL, [key], synced_at)
            elif key not in self._touched:  # or the log has queued it
                self.backlog.add(FOR_NONE, [key], synced_at)
            if key[0] == ADDRESS_PAIRS:  # which may have the addresses of a port that is gone
                self._touched.add(key)

    def follow_log(self) -> bool:
        """Queue what has changed. False if the log cannot say, after a gap or a restore."""
        with self._ledger.snapshot() as db:
            return self._follow_log(db)

    def progress(self, tx: Transaction, status: OvnStatus) -> OvnStatus:
        behind = self.backlog.behind()
        behind.pop(FOR_NONE, None)
        synced_at = behind.pop(FOR_ALL, self._read_until(tx))
        return replace(
            status,
            synced_at=synced_at,
            behind={project: since for project, since in behind.items() if since < synced_at},
            refused={id_: kind for kind, id_ in islice(self.refused, _MOST_REFUSED)},
            backlog=len(self.backlog),
        )

    def use_gateways(self, gateways: Gateways | None) -> None:
        if gateways != self._gateways:
            self._gateways = gateways
            self.backlog.add(FOR_NONE, self._follows.to.get(GATEWAYS, ()), self._read_at)

    def retry_refused(self) -> None:
        self.backlog.add(FOR_NONE, self.refused, self._read_at)

    def write_batch(self) -> None:
        """And before it, out of turn, every change that may take access away.

        Or a port could join a group that still has a deleted rule, or be given an address that
        still counts as another group's. All are rendered from one snapshot, for the same reason.
        """
        with self._ledger.snapshot() as db:
            if not self._follow_log(db):
                return
            batch = self.backlog.take(BATCH)
            urgent = self._changing_access(db, self._touched) if self.backlog else []
            self._touched.clear()
            first = [dict.fromkeys(keys, self._read_at) for keys in _in_parts(urgent)]
            parts = [(part, self._try_render(db, part)) for part in (*first, batch)]
        for part, rendered in parts:
            self._write_or_split(part, rendered)
            self._keep_alive()

    def _read_until(self, db: Reader) -> float:
        """A commit that was under way at `_read_at` has an earlier time, and was not read."""
        return min(self._read_at, ovn.first_commit_after(db, self._position[1]))

    def _replay_log(self, db: Reader, since: float) -> bool:
        if (revision := ovn.revision_before(db, since - _CLOCK_MARGIN_SECONDS)) is None:
            return False
        self._position, self._read_at = (ovn.position(db)[0], revision), since
        return self._follow_log(db)

    def _follow_log(self, db: Reader) -> bool:
        began_at, seen = self._position
        position, now = ovn.position(db), self._ledger.clock()
        change = change_log.since(db, seen, position[1]) if position[0] == began_at else None
        if change is None:
            return False
        if position[1] != seen:
            self._read_at = self._read_until(db)
            self._queue(db, self._changed(db, change_log.networking_since(db, seen), change.hosts))
        self._position, self._read_at = position, now
        return True

    def _changed(self, db: Reader, touched: set[Key], changed_hosts: Sequence[str]) -> set[Key]:
        keys = {key for key in touched if key[0] in _RANK}
        keys |= {(ADDRESS_PAIRS, id_) for kind, id_ in keys if kind == SecurityGroup.kind}
        hosts = [name for name in changed_hosts if name in self._chassis]
        chassis = ovn.chassis_of(db, hosts)
        renamed = [name for name in hosts if chassis.get(name) != self._chassis[name]]
        self._chassis |= {name: chassis.get(name) for name in renamed}
        causes = [*keys, *((HOST, name) for name in renamed)]
        return keys.union(*(self._follows.to.get(key, ()) for key in causes))

    def _queue(self, db: Reader, keys: Collection[Key]) -> None:
        """What is gone goes first, from the ports upwards, and then the rest from the top down."""
        owners: dict[Key, str] = {}
        for some in _in_parts(list(keys)):
            owners |= ledger_facts.owners(db, some)
            timeslice.pause()
        gone = sorted((key for key in keys if key not in owners), key=_rank, reverse=True)
        for key in timeslice.paced([*gone, *sorted(owners, key=_rank)]):
            project_id = owners[key] if key in owners else project_of(self._northbound.rows(key))
            self.backlog.add(project_id, [key], self._read_at)
        self._touched.update(keys)

    def _changing_access(self, db: Reader, keys: Iterable[Key]) -> list[Key]:
        """Of those that OVN already has. What is gone comes first, from the ports upwards."""
        gone, changed = [], []
        held = sorted(filter(self._northbound.holds, keys), key=_rank)
        for some in _in_parts(held, BATCH):
            _, rendered = self._try_render(db, some) or (None, {})
            for key in some:
                if key in rendered and not rendered[key].rows:
                    gone.append(key)
                elif key not in rendered or changes_access(
                    self._northbound.rows(key), rendered[key].rows
                ):
                    changed.append(key)
        return gone[::-1] + changed

    def _write_or_split(self, batch: dict[Key, float], rendered: _Rendered | None = None) -> None:
        """A resource that cannot be written is found by halving, and set aside."""
        try:
            if rendered is None:
                with self._ledger.snapshot() as db:
                    rendered = self._render(db, batch)
            self._write(batch, *rendered)
        except (Unavailable, Outdated):
            raise
        except Exception as error:
            items = list(batch.items())
            if len(items) > 1:
                self._write_or_split(dict(items[: len(items) // 2]))
                self._write_or_split(dict(items[len(items) // 2 :]))
                return
            ((key, _),) = items
            if self.refused.get(key) != str(error):
                LOG.error("The %s %s cannot be written to OVN: %s", *key, error)
            self.refused[key] = str(error)
        timeslice.pause()

    def _write(self, batch: dict[Key, float], facts: Facts, rendered: dict[Key, Rendering]) -> None:
        changed = {k: r.rows for k, r in rendered.items() if self._northbound.differs(k, r.rows)}
        toggled = [
            key
            for key, rows in changed.items()
            if key[0] == Subnet.kind
            and _serves_dhcp(rows) != _serves_dhcp(self._northbound.rows(key))
        ]
        if changed:
            self._northbound.write(changed)
        for key in toggled:  # the one change of a subnet that each of its ports must follow
            since = min(batch.values())
            self.backlog.add_first(rendered[key].project_id, self._needs.to.get(key, ()), since)
        for key, rendering in rendered.items():
            self._needs.set(key, rendering.needs)
            self._follows.set(key, rendering.follows)
            self.refused.pop(key, None)
            for host in (name for kind, name in rendering.follows if kind == HOST):
                self._chassis.setdefault(host, facts.chassis.get(host))
        ports = [facts.ports[id_] for _, id_ in changed if id_ in facts.ports]
        self.servers.update(port.server_id for port in ports if port.server_id)

    def _try_render(self, db: Reader, keys: Iterable[Key]) -> _Rendered | None:
        with suppress(Exception):  # `_write_or_split` meets it again, and finds whose it is
            return self._render(db, keys)
        return None

    def _render(self, db: Reader, keys: Iterable[Key]) -> _Rendered:
        """These, what they need or have needed, and whatever needs one that is gone."""
        asked = set(keys)
        asked.update(need for key in list(asked) for need in self._needs.of.get(key, ()))
        while True:
            facts = ledger_facts.read(db, asked, self._northbound, self._dns_servers)
            facts.gateways = self._gateways
            rendered: dict[Key, Rendering] = {}
            waiting = list(asked)
            while waiting:
                if (key := waiting.pop()) not in rendered:
                    rendered[key] = render(facts, key)
                    waiting += rendered[key].needs
            gone = [key for key, rendering in rendered.items() if not rendering.rows]
            orphans = {each for key in gone for each in self._needs.to.get(key, ())} - asked
            timeslice.pause()
            if not orphans:
                return facts, rendered
            asked |= orphans


def _in_parts(keys: Sequence[Key], size: int = _KEYS_PER_READ) -> Iterator[Sequence[Key]]:
    return (keys[start : start + size] for start in range(0, len(keys), size))


def _rank(key: Key) -> int:
    return _RANK.get(key[0], 0)


def _serves_dhcp(rows: Iterable[Row]) -> bool:
    return any(row.table == DHCP_OPTIONS and "options" in row.columns for row in rows)
