"""Checking a lease's terms, and making its row."""

from oslo_config.cfg import ConfigOpts

from conductor.servers.validate import CreateRequest
from hostler.ledger import leases
from hostler.ledger.session import Transaction
from hostler.model.errors import Forbidden, Invalid, Overloaded
from hostler.model.leases import LONGEST_DAYS, Lease, LeaseKind, Terms
from hostler.model.servers import Server

_DAY = 86_400
# A start that was counted from the submission may pass while the request waits for the ledger.
_LATE_SECONDS = 5.0


def _check_terms(terms: Terms, now: float) -> None:
    if terms.duration is not None and not 0 < terms.duration <= LONGEST_DAYS * _DAY:
        raise Invalid(
            f"duration: it must be above 0 and at most {LONGEST_DAYS:,} days, or unlimited."
        )
    if (terms.kind is LeaseKind.RESERVATION) != (terms.start is not None):
        raise Invalid("start: a reservation needs a time, and no other lease takes one.")
    if terms.start is None:
        return
    if terms.preemptible:
        raise Invalid("preemptible: a reservation is never preempted.")
    if terms.start < now - _LATE_SECONDS:
        raise Invalid("start: that time is in the past. A time with no zone is read as UTC.")
    if not terms.start <= now + LONGEST_DAYS * _DAY:
        raise Invalid(f"start: it must be at most {LONGEST_DAYS:,} days ahead.")


class NewLeases:
    """The leases of a batch of requests. A batch that has none costs nothing here."""

    def __init__(self, tx: Transaction, conf: ConfigOpts) -> None:
        self._tx, self._conf = tx, conf
        self._open: dict[str | None, int] = {}  # by project; with None, of the whole cloud
        self._new: list[Lease] = []

    def check(self, terms: Terms, project_id: str) -> None:
        now, days = self._tx.now, self._conf.leases.max_days_ahead
        _check_terms(terms, now)
        if terms.limited and terms.start is not None and terms.start > now + days * _DAY:
            raise Forbidden(
                f"start: a reservation must start within {days:g} days ([leases] max_days_ahead)."
            )
        taken = self._count_open(None)
        if (free := self._conf.leases.max_open - taken) <= 0:
            raise Overloaded(
                "Too many leases are open ([leases] max_open). "
                "Nothing was created; try again later."
            )
        # However many projects fill up their shares, some room is left for one that has none.
        if terms.limited and taken >= free and (own := self._count_open(project_id)) >= free:
            raise Overloaded(
                f"The project has {own} open leases, and the cloud has room for {free} more, so "
                "it has had its share of [leases] max_open. Nothing was created; try again later."
            )

    def _count_open(self, project_id: str | None) -> int:
        if project_id not in self._open:
            self._open[project_id] = leases.count_open(self._tx, project_id)
        return self._open[project_id] + sum(project_id in (None, n.project_id) for n in self._new)

    def add(self, request: CreateRequest, servers: list[Server]) -> None:
        first, now = servers[0], self._tx.now
        assert request.terms and first.lease_id
        lease = Lease(
            id=first.lease_id,
            project_id=first.project_id,
            user_id=first.user_id,
            name=request.name,
            reservation_id=first.reservation_id,
            spec=first.spec,
            group_id=first.group_id,
            count=len(servers),
            terms=request.terms,
            keeps_errors=request.keeps_errors,
            created_at=now,
            due_at=now,
            updated_at=now,
        )
        self._new.append(lease)

    def store(self) -> None:
        if self._new:
            leases.add(self._tx, self._new)
