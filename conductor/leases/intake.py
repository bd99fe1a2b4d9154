"""Checking a lease's terms, and making its row."""

from conductor.orders import Order
from hostler.ledger import leases
from hostler.ledger.session import Transaction
from hostler.model.errors import Invalid, Overloaded
from hostler.model.lease_terms import LONGEST_DAYS
from hostler.model.leases import Kind, Lease, Terms
from hostler.model.servers import Server

_DAY = 86_400
# A start that was counted from the submission may pass while the request waits for the ledger.
_LATE_SECONDS = 5.0


def check_terms(terms: Terms, now: float) -> None:
    if terms.duration is not None and not 0 < terms.duration <= LONGEST_DAYS * _DAY:
        raise Invalid(
            f"duration: it must be above 0 and at most {LONGEST_DAYS:,} days, or unlimited."
        )
    if (terms.kind is Kind.RESERVATION) != (terms.start is not None):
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
    """The leases of a batch of orders. A batch that has none costs nothing here."""

    def __init__(self, tx: Transaction, max_open: int) -> None:
        self._tx, self._max_open = tx, max_open
        self._open: int | None = None
        self._new: list[Lease] = []

    def check(self, terms: Terms) -> None:
        check_terms(terms, self._tx.now)
        if self._open is None:
            self._open = leases.count_open(self._tx)
        if self._open + len(self._new) >= self._max_open:
            raise Overloaded(
                "Too many leases are open ([leases] max_open). "
                "Nothing was created; try again later."
            )

    def add(self, order: Order, servers: list[Server]) -> None:
        first, now = servers[0], self._tx.now
        assert order.terms and first.lease_id
        lease = Lease(
            id=first.lease_id,
            project_id=first.project_id,
            user_id=first.user_id,
            name=order.name,
            reservation_id=first.reservation_id,
            spec=first.spec,
            group_id=first.group_id,
            count=len(servers),
            terms=order.terms,
            keeps_errors=order.keeps_errors,
            created_at=now,
            due_at=now,
            updated_at=now,
        )
        self._new.append(lease)

    def store(self) -> None:
        if self._new:
            leases.add(self._tx, self._new)
