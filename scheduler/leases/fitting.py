"""Finds where and when a lease fits, with the planner and the rules of any boot."""

import logging
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import accumulate, compress
from typing import NamedTuple

import numpy as np
from msgspec.structs import astuple, replace

from hostler.ledger import claims as claim_rows
from hostler.ledger import moves
from hostler.ledger.session import Reader
from hostler.model.allocations import Amounts, Claim
from hostler.model.decisions import Candidate, Outlook, Refusal
from hostler.model.leases import Lease, LeaseState
from hostler.model.server_groups import GroupPolicy
from hostler.model.servers import Move, Retry
from scheduler.explain.booking_conflicts import ConflictFinder
from scheduler.explain.refusals import Diagnosis, group_unsettled
from scheduler.explain.suggestions import diagnose
from scheduler.fleet.timeline import FOREVER, Window
from scheduler.leases.calendar import Calendar
from scheduler.placement.planner import Placement, Planner, decide
from scheduler.placement.request_specs import AffinityInfo, RequestSpec, hosts_of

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


def _avoiding(req_spec: RequestSpec, names: tuple[str, ...]) -> RequestSpec:
    retry = Retry(failed_hosts=names, named_hosts=(), last_failure="")
    return replace(req_spec, retry=retry) if names else req_spec


class Fitter:
    """It claims nothing. A lease's own bookings must be `set_aside` before it is fitted."""

    def __init__(
        self,
        db: Reader,
        planner: Planner,
        calendar: Calendar,
        now: float,
        built_only: bool,
        working_on: Callable[[Lease], AbstractContextManager[None]] = lambda lease: nullcontext(),
    ) -> None:
        """What goes wrong inside `working_on` is blamed on that lease."""
        self._db, self.built_only, self.working_on = db, built_only, working_on
        self.planner, self.calendar, self.now = planner, calendar, now
        self._aside: dict[str, Counter[str]] = {}
        self._affinities: dict[Hashable, AffinityInfo] = {}

    @contextmanager
    def set_aside(self, lease: Lease, names: Container[str] | None = None) -> Iterator[None]:
        """Its bookings on these hosts, or on all."""
        entries = self.calendar.of_lease(lease.id)
        aside = [e.booked and (names is None or e.claim.host in names) for e in entries]
        self._aside[lease.id] = Counter(entry.claim.host for entry in compress(entries, aside))
        kept = [entry for entry, is_aside in zip(entries, aside, strict=True) if not is_aside]
        with self.calendar.supposing({lease.id: kept} if any(aside) else {}):
            yield
        del self._aside[lease.id]

    def req_spec(self, lease: Lease) -> tuple[RequestSpec, Counter[str]]:
        affinity = self._affinity(lease)
        req_spec = self._req_spec(lease, affinity)
        if affinity.unsettled(req_spec, self.planner.fleet):
            return req_spec, Counter(_NOWHERE)
        members = affinity.members(req_spec)
        if self.built_only or not req_spec.group:
            return req_spec, members
        planned = self.calendar.uncommitted.members.get(req_spec.group.id, Counter())
        return req_spec, members + planned - self._aside.get(lease.id, Counter())

    def unsettled(self, lease: Lease) -> list[Move]:
        """The moves that leave it open where its affinity group will be."""
        if lease.group_id is None:
            return []
        affinity = self._affinity(lease)
        return affinity.unsettled(self._req_spec(lease, affinity), self.planner.fleet)

    def _affinity(self, lease: Lease) -> AffinityInfo:
        hints = lease.spec.hints
        if (key := (lease.group_id, hints.same_host, hints.different_host)) not in self._affinities:
            found = AffinityInfo(self._db, [lease.group_id], [lease.spec], self.built_only)
            self._affinities[key] = found
        return self._affinities[key]

    def _req_spec(self, lease: Lease, affinity: AffinityInfo) -> RequestSpec:
        hints, planned = lease.spec.hints, self.calendar.uncommitted.claims
        named = (*hints.same_host, *hints.different_host)
        hinted_hosts = affinity.hinted_hosts | {i: [planned[i].host] for i in named if i in planned}
        requeued = lease.preemptions and lease.state is LeaseState.QUEUED
        return RequestSpec(
            spec=lease.spec,
            project_id=lease.project_id,
            count=lease.count,
            min_count=lease.count,
            group=affinity.groups.get(lease.group_id or ""),
            same_hosts=hosts_of(hints.same_host, hinted_hosts),
            different_hosts=hosts_of(hints.different_host, hinted_hosts),
            uncleared=moves.uncleared_for_any(self._db, lease.reservation_id) if requeued else (),
        )

    def seats(self, lease: Lease, window: Window, avoid: tuple[str, ...] = ()) -> list[Seat] | None:
        if lease.state is LeaseState.SUSPENDED:
            return self._seats_to_wake(lease, window, avoid)
        req_spec, members = self.req_spec(lease)
        req_spec = _avoiding(req_spec, avoid)
        with self.calendar.during(window):
            try:
                placed = self.planner.plan(req_spec, members)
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
            request = planner.request(*self.req_spec(lease))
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
            return Counter(entry.claim.host for entry in self.calendar.claims_of(lease.id))
        vacant, hosts = self.planner.vacant(), self.planner.fleet.everyone
        try:
            request = vacant.request(*self.req_spec(lease))
            room = vacant.scorer.room(request, vacant.scorer.scores(request), lease.count)
        except Exception:
            LOG.debug("A rule failed in a trial", exc_info=True)
            return {}
        if request.group and request.policy is GroupPolicy.ANTI_AFFINITY:
            room = np.minimum(room, request.group.limit - request.members)
        rows = np.flatnonzero((room > 0) & hosts.up() & hosts.enabled()).tolist()
        return {vacant.fleet.names[row]: int(room[row]) for row in rows}

    def needed_hosts(self, lease: Lease) -> list[str]:
        """As few as would hold it once they had emptied: those on which least is in its way."""
        room = self.room_when_empty(lease)
        if lease.state is LeaseState.SUSPENDED or sum(room.values()) < lease.count:
            return sorted(room) if lease.state is LeaseState.SUSPENDED else []
        fleet, (req_spec, members) = self.planner.fleet, self.req_spec(lease)
        hosts = fleet.subset([fleet.rows[name] for name in room])
        in_use = np.max([1 - hosts.spare(r) / hosts.whole(r).clip(min=1) for r in range(3)], axis=0)
        names = list(room)
        nearest = [names[at] for at in np.argsort(in_use, kind="stable").tolist()]
        count = bisect_left(list(accumulate(room[name] for name in nearest)), lease.count) + 1
        vacant = self.planner.vacant()
        while True:  # a group may need more hosts to choose from than its servers fill
            others = tuple(fleet.rows.keys() - nearest[:count])
            placed = vacant.plan(_avoiding(req_spec, others), members)
            chosen = sorted({placement.host for placement in placed})
            vacant.undo(placed)
            if chosen or count >= len(nearest):
                return chosen
            count *= 2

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
        req_spec, members = self.req_spec(lease)
        if unsettled := self.unsettled(lease):
            return group_unsettled(self.planner.fleet, req_spec, len(unsettled))
        finder = ConflictFinder(self._db, self.planner, self.calendar, window)
        booking = finder.find(req_spec, members, in_time)
        with self.calendar.during(window):
            diagnosis = diagnose(self.planner, req_spec, members, in_time, booking=booking)
            decision = decide(self.planner, req_spec, members, diagnosis)
            self.planner.undo(decision.placed)
        return decision.refusal

    def refusal_for_good(self, lease: Lease) -> Refusal | None:
        """Why it would not fit even if every host were empty and well."""
        if not len(self.planner.fleet):
            return None
        vacant, req_spec = self.planner.vacant(), self.req_spec(lease)[0]
        req_spec = replace(req_spec, different_hosts=(), uncleared=())
        decision = decide(vacant, req_spec, {}, Diagnosis(Outlook.NEVER))
        vacant.undo(decision.placed)
        return decision.refusal

    def _openings(self, lease: Lease, before: float) -> Iterator[float]:
        """The times from which the amounts would fit. A host gains room only at one of its ends."""
        calendar, usable = self.calendar, set(self.room_when_empty(lease))
        need = self.req_spec(lease)[0].shape.amounts
        if lease.state is LeaseState.SUSPENDED:
            need = replace(need, disk_mb=0)
        room: dict[str, int] = {}

        def look_at(names: Iterable[str], start: float) -> None:
            window = run_from(lease, start)
            for name in usable.intersection(names):
                calendar.pause()
                room[name] = calendar.room(name, window, need, lease.count)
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
        held = [entry.claim for entry in self.calendar.claims_of(lease.id)]
        spec, cpu_milli = lease.spec, RequestSpec(spec=lease.spec).shape.amounts.cpu_milli
        ids = [claim.server_id for claim in held] if spec.needs.numa else []
        fits, lacking = claim_rows.former_fits(self._db, ids), []
        for claim in held:
            if (fit := fits.get(claim.server_id)) or not spec.needs.numa:
                amounts = Amounts(cpu_milli, 0 if fit and fit.huge else spec.flavor.memory_mb)
                lacking.append(
                    replace(claim, amounts=amounts, fit=fit, resources=spec.needs.resources)
                )
        return lacking
