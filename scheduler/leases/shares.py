"""Whose turn it is: the project with the lowest dominant share for its weight."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np
from msgspec.structs import astuple

from hostler.ledger.leases import usage
from hostler.ledger.session import Reader
from hostler.model.allocations import Amounts
from hostler.model.leases import Lease, LeaseState
from scheduler.fleet import Fleet
from scheduler.fleet.columns import CPU, DISK, MEMORY
from scheduler.leases.policy import LeaseOptions

Rank = tuple[float, float, str]


class Shares:
    """It reads what projects hold only when there is a choice between them."""

    def __init__(
        self,
        db: Reader,
        fleet: Fleet,
        policy: LeaseOptions,
        project_ids: Iterable[str],
        now: float,
        uncommitted: Callable[[], Iterable[Lease]] = tuple,
    ) -> None:
        """`uncommitted` gives the leases that have started, though the ledger does not say so."""
        self._uncommitted = uncommitted
        self._db, self._fleet, self._policy, self._now = db, fleet, policy, now
        self._projects = set(project_ids)
        self._held: dict[str, Amounts] = {}
        self._weights: dict[str, float] = {}
        self._totals: list[int] = []

    def charge(self, lease: Lease) -> None:
        """For a lease that was in line, and has started since this was first asked for a rank."""
        if lease.project_id in self._held:
            cpu, memory, disk = astuple(lease.spec.flavor.amounts)
            disk *= lease.state is not LeaseState.SUSPENDED
            self._held[lease.project_id] += Amounts(*(lease.count * a for a in (cpu, memory, disk)))

    def rank(self, lease: Lease) -> Rank:
        """The lowest goes first."""
        since = lease.first_since
        if since is not None and self._now - since >= self._policy.overdue_after:
            return -1.0, since, lease.id
        return self._share(lease.project_id), lease.created_at, lease.id

    def in_turn(self, lines: Mapping[str, Iterator[Lease]]) -> Iterator[Lease]:
        """The leases of each project's line, by the shares as they are at each step."""
        firsts = (next(line, None) for line in lines.values())
        heap = [(self.rank(lease), lease) for lease in firsts if lease]
        heapq.heapify(heap)
        while heap:
            lease = heapq.heappop(heap)[1]
            yield lease
            if following := next(lines[lease.project_id], None):
                heapq.heappush(heap, (self.rank(following), following))

    def _share(self, project_id: str) -> float:
        if len(self._projects) < 2:
            return 0.0
        if not self._held:
            self._read()
        parts = zip(astuple(self._held[project_id]), self._totals, strict=True)
        dominant: float = max(held / max(1, total) for held, total in parts)
        return round(dominant / self._weights[project_id], 12)  # so that equal shares tie

    def _read(self) -> None:
        self._held = usage.by_project(self._db, self._projects)
        for lease in self._uncommitted():
            self.charge(lease)
        hosts = self._fleet.everyone
        pooled = hosts.storage_pools() != 0
        _, one_of_each = np.unique(hosts.storage_pools()[pooled], return_index=True)
        disk = hosts.whole(DISK)[~pooled].sum() + hosts.pool_capacity()[pooled][one_of_each].sum()
        self._totals = [int(hosts.whole(CPU).sum()), int(hosts.whole(MEMORY).sum()), int(disk)]
        given = self._policy.project_weights
        names = usage.project_names(self._db, self._projects if given else ())
        self._weights = {
            id_: given.get(id_) or given.get(names.get(id_, ""), 1.0) for id_ in self._projects
        }
