"""Finds the booking that keeps a request out, and how long the request could run before it."""

import logging
import math

from hostler.model.allocations import Claim
from hostler.model.decisions import BookingConflict
from hostler.model.leases import LeaseState
from scheduler.explain.suggestions import last_that_fits
from scheduler.fleet.cache import FleetView
from scheduler.fleet.timeline import Entry, Window
from scheduler.leases.calendar import by_host
from scheduler.pacing import InTime
from scheduler.placement.request_specs import RequestSpec

LOG = logging.getLogger(__name__)

_SECONDS_TO_ASK_AGAIN = 15.0
_WHOLE_MINUTES_FROM = 600


def find_conflict(
    view: FleetView, req_spec: RequestSpec, window: Window, in_time: InTime
) -> BookingConflict | None:
    """None unless bookings alone keep it out of the window.

    It plans a few times over, so call it outside the write lock, and outside `Calendar.during`.
    """
    calendar = view.calendar
    entries = (entry for name in view.fleet.booked for entry in calendar.on_host(name))
    if not (booked := [entry for entry in entries if entry.booked and entry.overlaps(window)]):
        return None
    try:
        claims = _longest_fit(view, req_spec, window, booked, in_time)
    except Exception:
        LOG.debug("A rule failed in a trial", exc_info=True)  # the decision will meet it again
        return None
    if not claims or (at := calendar.first_clash(claims, window)) is None:
        return None
    on_hosts = by_host(claims).items()
    full = {name for name, some in on_hosts if calendar.first_clash(some, window) == at}
    pools = {calendar.hosts[name].inventory.storage for name, _ in on_hosts} - {None}

    def blame(entry: Entry) -> tuple[object, ...]:
        """A booking on another host can be in the way only through a storage pool."""
        name = entry.claim.host
        near = name in full or calendar.hosts[name].inventory.storage in pools
        return near, entry.start, name in full, _overlap(claims[0], entry.claim)

    if (
        entry := max((e for e in booked if e.start <= at < e.end), key=blame, default=None)
    ) is None:
        return None
    lease = view.cache.leases[entry.lease_id]
    return BookingConflict(
        lease_id=lease.id,
        name=lease.name,
        project_id=lease.project_id,
        reserved=lease.state is LeaseState.RESERVED,
        host=entry.claim.host,
        starts_at=entry.start,
        fits_for=_usable_seconds(at - window.start, window.at_once),
    )


def _longest_fit(
    view: FleetView, req_spec: RequestSpec, window: Window, booked: list[Entry], in_time: InTime
) -> list[Claim]:
    """Where it could stay longest; or else where it would go if nothing were booked."""
    calendar = view.calendar
    best: list[Claim] = []
    ends = sorted({entry.start for entry in booked if entry.start > window.start}) or [window.end]

    def fits_until(number: int) -> bool:
        with calendar.during(window._replace(end=ends[number])):
            placed = view.planner.try_plan(req_spec)
        if fits := len(placed) == req_spec.count:
            best[:] = [placement.claim for placement in placed]
        return fits

    if fits_until(0):
        last_that_fits(0, len(ends), lambda number: in_time() and fits_until(number))
    elif begun := {entry.lease_id for entry in booked if entry.start <= window.start}:
        with calendar.supposing({id_: calendar.claims_of(id_) for id_ in begun}):
            fits_until(0)
    return best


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
