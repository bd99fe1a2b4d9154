"""Refusing creates while too many accepted ones are unfinished."""

from collections import Counter

from hostler.ledger import servers
from hostler.ledger.session import Transaction
from hostler.model.errors import Overloaded

_COUNT_LASTS_SECONDS = 0.25
# Closer than this to the limit, what other conductors have accepted since the count matters.
_NEAR = 2000
_SHARES = 100


class Backlog:
    """The ledger's count, plus what this conductor has accepted since.

    Counting holds up every writer, so a recent count serves both for a request that is far from
    the limit and for one that it refuses. Neither a plain boot nor a flood pays for one.
    """

    def __init__(self, limit: int) -> None:
        self._limit, self._share = limit, max(1, limit // _SHARES)
        self._total = 0
        self._by_project: Counter[str] | None = None  # counted only near the limit
        self._counted_at = float("-inf")
        self._exact = False

    def begin_batch(self) -> None:
        self._exact = False

    def require_room(self, tx: Transaction, project_id: str, count: int) -> None:
        """Under the limit a create is taken whole, so that none is too large ever to be taken."""
        recent = 0 <= tx.now - self._counted_at < _COUNT_LASTS_SECONDS
        if recent and self._total + _NEAR < self._limit:
            return
        if not self._exact and (not recent or self._has_room(project_id, count)):
            self._count(tx)
        if not self._has_room(project_id, count):
            raise Overloaded(
                "Too many servers are waiting to be built ([conductor] max_backlog). "
                "Nothing was created; try again later."
            )

    def add(self, project_id: str, count: int) -> None:
        self._total += count
        if self._by_project is not None:
            self._by_project[project_id] += count

    def _has_room(self, project_id: str, count: int) -> bool:
        if self._total < self._limit:
            return True
        if self._by_project is None or self._total >= 2 * self._limit:
            return False
        return self._by_project[project_id] + count <= self._share

    def _count(self, tx: Transaction) -> None:
        self._total, self._by_project = servers.count_building(tx), None
        if self._total + _NEAR >= self._limit:
            self._by_project = Counter(servers.building_by_project(tx))
        self._counted_at, self._exact = tx.now, True
