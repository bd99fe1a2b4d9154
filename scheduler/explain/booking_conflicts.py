"""Finds the booking that keeps a demand out, and how long the demand could run before it."""

import logging
import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from hostler.ledger import leases
from hostler.ledger.session import Reader
from hostler.model.allocations import Claim
from hostler.model.decisions import BookingConflict
from hostler.model.leases import LeaseState
from scheduler.fleet.timeline import Entry, Window
from scheduler.leases.calendar import Calendar, by_host
from scheduler.placement.planner import Planner
from scheduler.placement.request_specs import RequestSpec

LOG = logging.getLogger(__name__)

_SECONDS_TO_ASK_AGAIN = 15.0
_WHOLE_MINUTES_FROM = 600


class ConflictFinder(NamedTuple):
    """It plans a few times over, so use it outside the write lock, and outside `during`."""

    db: Reader
    planner: Planner
    calendar: Calendar
    window: Window  # when the demand would run

    def find(
        self, req_spec: RequestSpec, members: Mapping[str, int], in_time: Callable[[], bool]
    ) -> BookingConflict | None:
        """None unless bookings alone keep it out."""
        window = self.window
        booked = [
            entry
            for name in self.planner.fleet.booked
            for entry in self.calendar.on_host(name)
            if entry.booked and entry.start < window.end and entry.end > window.start
        ]
        if not booked:
            return None
        try:
            claims = self._longest_fit(req_spec, members, booked, in_time)
        except Exception:
            LOG.debug("A rule failed in a trial", exc_info=True)  # the decision will meet it again
            return None
        return self._first_conflict(claims, booked)

    def _longest_fit(
        self,
        req_spec: RequestSpec,
        members: Mapping[str, int],
        booked: list[Entry],
        in_time: Callable[[], bool],
    ) -> list[Claim]:
        """Where it could stay longest; or else where it would go if nothing were booked."""
        calendar, start = self.calendar, self.window.start
        ends = sorted({entry.start for entry in booked if entry.start > start})
        first_end = ends[0] if ends else self.window.end
        best = self._plan(req_spec, members, first_end)
        if not best:
            begun = {entry.lease_id for entry in booked if entry.start <= start}
            if not begun:
                return []
            with calendar.supposing({id_: calendar.claims_of(id_) for id_ in begun}):
                return self._plan(req_spec, members, first_end)
        fitting, too_late = 0, len(ends)
        while too_late - fitting > 1 and in_time():
            middle = (fitting + too_late) // 2
            if claims := self._plan(req_spec, members, ends[middle]):
                best, fitting = claims, middle
            else:
                too_late = middle
        return best

    def _plan(self, req_spec: RequestSpec, members: Mapping[str, int], end: float) -> list[Claim]:
        with self.calendar.during(self.window._replace(end=end)):
            placed = self.planner.plan(req_spec, members)
            claims = [
                Claim("", each.host, each.share.amounts, each.share.fit, each.share.resources)
                for each in placed
            ]
            self.planner.undo(placed)
        return claims if len(claims) == req_spec.count else []

    def _first_conflict(self, claims: list[Claim], booked: list[Entry]) -> BookingConflict | None:
        calendar = self.calendar
        if not claims or (at := calendar.first_clash(claims, self.window)) is None:
            return None
        on_hosts = by_host(claims).items()
        full = {name for name, some in on_hosts if calendar.first_clash(some, self.window) == at}
        pools = {calendar.hosts[name].inventory.storage for name, _ in on_hosts} - {None}

        def blame(entry: Entry) -> tuple[object, ...]:
            """A booking on another host can be in the way only through a storage pool."""
            name = entry.claim.host
            near = name in full or calendar.hosts[name].inventory.storage in pools
            return near, entry.start, name in full, _overlap(claims[0], entry.claim)

        entry = max((e for e in booked if e.start <= at < e.end), key=blame, default=None)
        if entry is None or not (found := leases.get_many(self.db, [entry.lease_id])):
            return None
        lease = found[entry.lease_id]
        return BookingConflict(
            lease_id=lease.id,
            name=lease.name,
            project_id=lease.project_id,
            reserved=lease.state is LeaseState.RESERVED,
            host=entry.claim.host,
            starts_at=entry.start,
            fits_for=_usable_seconds(at - self.window.start, self.window.at_once),
        )


def _overlap(claim: Claim, booked: Claim) -> tuple[bool, bool, int]:
    """Of the bookings that start together, the one that takes what the claim needs ranks first."""
    same_class = not dict(claim.resources).keys().isdisjoint(dict(booked.resources))
    return same_class, bool(claim.fit and booked.fit), booked.amounts.memory_mb


def _usable_seconds(seconds: float, from_now: bool) -> int:
    """A duration that starts now must still fit when its reader asks for it."""
    if not from_now:
        return math.floor(seconds)
    whole = math.floor(seconds - min(_SECONDS_TO_ASK_AGAIN, seconds / 4))
    return whole - whole % 60 if whole >= _WHOLE_MINUTES_FROM else whole
