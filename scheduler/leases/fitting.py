"""Finds where and when a lease fits, with the planner and the rules of any boot."""

import logging
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from msgspec.structs import astuple, replace

from hostler.ledger import claims as claim_rows
from hostler.ledger import moving
from hostler.ledger.session import Reader
from hostler.model.decisions import Candidate, Outlook, Refusal
from hostler.model.groups import Policy
from hostler.model.leases import Lease, LeaseState
from hostler.model.resources import Amounts, Claim
from hostler.model.servers import Move, Retry
from scheduler.advice import advise
from scheduler.batch import Surroundings
from scheduler.decisions import decide
from scheduler.demands import Demand, hosts_of
from scheduler.leases import timeline
from scheduler.leases.calendar import Calendar
from scheduler.leases.timeline import FOREVER, Window
from scheduler.planner import Placement, Planner
from scheduler.refusals import Advice, group_unsettled

LOG = logging.getLogger(__name__)

INSTANT = 0.001
_NOWHERE = {"": 1}  # as the place of an affinity group, no host passes
# After this many plans that fail, the search for a slot skips ever more of the times that remain.
_PLANS_IN_TURN = 32


class Seat(NamedTuple):
    claim: Claim  # with no server's id, unless the server is suspended
    ranking: tuple[Candidate, ...] = ()


class Slot(NamedTuple):
    window: Window
    seats: list[Seat]


def run_from(lease: Lease, start: float, at_once: bool = False) -> Window:
    left = lease.time_left
    return Window(start, FOREVER if left is None else start + left, at_once)


def seat_of(placement: Placement) -> Seat:
    share = placement.share
    return Seat(
        Claim("", placement.host, share.amounts, share.fit, share.resources), placement.ranking
    )


class Fitter:
    """It claims nothing. A lease's own bookings must be `set_aside` before it is fitted."""

    def __init__(
        self, db: Reader, planner: Planner, calendar: Calendar, now: float, built_only: bool
    ) -> None:
        self._db, self._built_only = db, built_only
        self.planner, self.calendar, self.now = planner, calendar, now
        self._aside: dict[str, Counter[str]] = {}

    @contextmanager
    def set_aside(self, lease: Lease) -> Iterator[None]:
        booked = self.calendar.bookings_of(lease.id)
        self._aside[lease.id] = Counter(piece.claim.host for piece in booked)
        with self.calendar.supposing(
            {lease.id: self.calendar.claims_of(lease.id)} if booked else {}
        ):
            yield
        del self._aside[lease.id]

    def demand(self, lease: Lease) -> tuple[Demand, Counter[str]]:
        hints = lease.spec.hints
        around = Surroundings(self._db, [lease.group_id], [lease.spec], self._built_only)
        requeued = lease.preemptions and lease.state is LeaseState.QUEUED
        demand = Demand(
            spec=lease.spec,
            project_id=lease.project_id,
            count=lease.count,
            min_count=lease.count,
            group=around.groups.get(lease.group_id or ""),
            same_hosts=hosts_of(hints.same_host, around.whereabouts),
            different_hosts=hosts_of(hints.different_host, around.whereabouts),
            uncleared=moving.uncleared_for_any(self._db, lease.reservation_id) if requeued else (),
        )
        if around.unsettled(demand, self.planner.fleet):
            return demand, Counter(_NOWHERE)
        return demand, around.members(demand) - self._aside.get(lease.id, Counter())

    def unsettled(self, lease: Lease) -> list[Move]:
        """The moves that leave it open where its affinity group will be."""
        if lease.group_id is None:
            return []
        around = Surroundings(self._db, [lease.group_id], [], self._built_only)
        return around.unsettled(self.demand(lease)[0], self.planner.fleet)

    def seats(self, lease: Lease, window: Window, avoid: tuple[str, ...] = ()) -> list[Seat] | None:
        if lease.state is LeaseState.SUSPENDED:
            return self._seats_to_wake(lease, window, avoid)
        demand, members = self.demand(lease)
        if avoid:
            demand = replace(
                demand, retry=Retry(failed_hosts=avoid, named_hosts=(), last_failure="")
            )
        with self.calendar.during(window):
            try:
                placed = self.planner.plan(demand, members)
            except Exception:  # one lease must not stop them all
                LOG.exception("A placement rule failed")
                return None
            seats = [seat_of(placement) for placement in placed]
            self.planner.undo(placed)
        return seats or None

    def may_fit(self, lease: Lease) -> bool:
        """Quick, and never a false no. It takes the fleet as it is being shown."""
        if lease.state is LeaseState.SUSPENDED:
            return self._seats_to_wake(lease, self.this_instant, ()) is not None
        planner = self.planner
        try:
            request = planner.request(*self.demand(lease))
            room = planner.scorer.room(request, planner.scorer.scores(request), lease.count)
        except Exception:
            LOG.debug("A rule failed in a trial", exc_info=True)
            return False
        return int(room.sum()) >= lease.count

    @property
    def this_instant(self) -> Window:
        return Window(self.now, self.now + INSTANT, at_once=True)

    def room_when_empty(self, lease: Lease) -> dict[str, int]:
        """At most how many of its servers each host could take, of those that are well."""
        if lease.state is LeaseState.SUSPENDED:
            return Counter(piece.claim.host for piece in self.calendar.claims_of(lease.id))
        vacant, hosts = self.planner.vacant(), self.planner.fleet.everyone
        try:
            request = vacant.request(*self.demand(lease))
            room = vacant.scorer.room(request, vacant.scorer.scores(request), lease.count)
        except Exception:
            LOG.debug("A rule failed in a trial", exc_info=True)
            return {}
        if request.group and request.policy is Policy.ANTI_AFFINITY:
            room = np.minimum(room, request.group.limit - request.members)
        rows = np.flatnonzero((room > 0) & hosts.up() & hosts.enabled()).tolist()
        return {vacant.fleet.names[row]: int(room[row]) for row in rows}

    def earliest(self, lease: Lease, before: float = FOREVER) -> Slot | None:
        """The first slot that the ends of other leases open."""
        if not any(end < before for end in self.calendar.ends):
            return None
        failures, skip, untried = 0, 0, None
        for start in self._openings(lease, before):
            if skip:
                skip, untried = skip - 1, start
                continue
            untried, window = None, run_from(lease, start)
            if seats := self.seats(lease, window):
                return Slot(window, seats)
            failures += 1
            skip = 2 ** max(0, failures - _PLANS_IN_TURN) - 1
        if untried is not None and (seats := self.seats(lease, run_from(lease, untried))):
            return Slot(run_from(lease, untried), seats)
        return None

    def refusal(self, lease: Lease, window: Window, in_time: Callable[[], bool]) -> Refusal | None:
        demand, members = self.demand(lease)
        if unsettled := self.unsettled(lease):
            return group_unsettled(self.planner.fleet, demand, len(unsettled))
        with self.calendar.during(window):
            advice = advise(self.planner, demand, members, in_time)
            decision = decide(self.planner, demand, members, advice)
            self.planner.undo(decision.placed)
        return decision.refusal

    def refusal_for_good(self, lease: Lease) -> Refusal | None:
        """Why it would not fit even if every host were empty and well."""
        if not len(self.planner.fleet):
            return None
        vacant, demand = self.planner.vacant(), self.demand(lease)[0]
        demand = replace(demand, different_hosts=(), uncleared=())
        decision = decide(vacant, demand, {}, Advice(Outlook.NEVER))
        vacant.undo(decision.placed)
        return decision.refusal

    def _openings(self, lease: Lease, before: float) -> Iterator[float]:
        """The times from which the amounts would fit. A host gains room only at one of its ends."""
        calendar, usable = self.calendar, set(self.room_when_empty(lease))
        need = self.demand(lease)[0].shape.amounts
        if lease.state is LeaseState.SUSPENDED:
            need = replace(need, disk_mb=0)
        room: dict[str, int] = {}

        def look_at(names: Iterable[str], start: float) -> None:
            window = run_from(lease, start)
            for name in usable.intersection(names):
                host, pieces = calendar.hosts[name], calendar.on_host(name)
                room[name] = timeline.room(host, pieces, window, need, lease.count)
                if not room[name]:
                    del room[name]

        def enough() -> bool:
            return any(total >= lease.count for total in accumulate(room.values()))

        ends = sorted(end for end in calendar.ends if end < before)
        overdue = [name for end in ends if end <= self.now for name in calendar.ends[end]]
        look_at([*self._with_room(need), *overdue], self.now)
        if overdue and self.now < before and enough():
            yield self.now
        for end in ends[bisect_right(ends, self.now) :]:
            look_at(calendar.ends[end], end)
            if enough():
                look_at([name for name in room if calendar.is_booked(name)], end)
                if enough():
                    yield end

    def _with_room(self, need: Amounts) -> list[str]:
        fleet = self.planner.fleet
        with self.calendar.during(self.this_instant):
            fits = [fleet.everyone.free(at) >= each for at, each in enumerate(astuple(need))]
        return [fleet.names[row] for row in np.flatnonzero(np.all(fits, axis=0)).tolist()]

    def _seats_to_wake(
        self, lease: Lease, window: Window, avoid: tuple[str, ...]
    ) -> list[Seat] | None:
        claims = self._claims_to_wake(lease)
        if (
            len(claims) == lease.count  # or one is being deleted, and stays if that fails
            and {claim.host for claim in claims}.isdisjoint(avoid)
            and self.calendar.are_well(claims, even_if_disabled=True)
            and self.calendar.first_clash(claims, window) is None
        ):
            return [Seat(claim) for claim in claims]
        return None

    def _claims_to_wake(self, lease: Lease) -> list[Claim]:
        """What its servers lack. A guest's domain names its pins and pages, so it needs those."""
        held = [piece.claim for piece in self.calendar.claims_of(lease.id)]
        spec, cpu_milli = lease.spec, Demand(spec=lease.spec).shape.amounts.cpu_milli
        ids = [claim.server_id for claim in held] if spec.needs.numa else []
        fits, lacking = claim_rows.former_fits(self._db, ids), []
        for claim in held:
            if (fit := fits.get(claim.server_id)) or not spec.needs.numa:
                amounts = Amounts(cpu_milli, 0 if fit and fit.huge else spec.flavor.memory_mb)
                lacking.append(
                    replace(claim, amounts=amounts, fit=fit, resources=spec.needs.resources)
                )
        return lacking
