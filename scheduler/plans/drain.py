"""Plans where all the servers of one host go, and the reservations that are booked on it."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
from msgspec.structs import replace

from hostler.model.allocations import Claim
from hostler.model.decisions import Refusal
from hostler.model.errors import NotFound
from hostler.model.hosts import Host
from hostler.model.leases import Lease, LeaseState
from hostler.model.moves import MoveKind
from hostler.model.plans import BookedLease, PlanRequest, Proposal, Stuck
from hostler.model.server_groups import GroupPolicy
from scheduler.explain.refusals import OPENING, Diagnosis
from scheduler.fleet.timeline import Entry
from scheduler.leases.cache import arrival_order
from scheduler.leases.reservations import interval
from scheduler.placement.planner import decide
from scheduler.placement.request_specs import AffinityInfo, RequestSpec, hosts_of
from scheduler.placement.scoring import UNFIT
from scheduler.plans.search import Bound, arrange, in_turn
from scheduler.plans.what_if import (
    Mover,
    Unit,
    WhatIfFleet,
    mover_of,
    stuck,
    units_of,
    with_bookings,
)

# Tries to place again the reservations that are booked on hosts which a plan gives up.
#
# It follows a scheduler, which books them again as soon as such a host is disabled or down.


class Rebooker:
    def __init__(self, what_if: WhatIfFleet) -> None:
        self._what_if, self._calendar = what_if, what_if.calendar
        self._spare_hosts: dict[str, int] = {}

    def booked_on(self, hosts: Collection[str]) -> list[tuple[Lease, int]]:
        """Each reservation in its turn, with the number of its servers that are booked there."""
        entries = (entry for name in hosts for entry in self._calendar.on_host(name))
        counts = Counter(e.lease_id for e in entries if e.booked and e.end > self._what_if.now)
        found = (self._what_if.leases[lease_id] for lease_id in counts)
        reserved = (lease for lease in found if lease.state is LeaseState.RESERVED)
        return [(lease, counts[lease.id]) for lease in sorted(reserved, key=arrival_order)]

    def is_easy(self, lease: Lease, need: int) -> bool:
        """Whether `need` hosts each have room for one more of its servers, as the fleet was."""
        if lease.group_id or lease.spec.hints.same_host or lease.at_risk:
            return False
        if lease.id not in self._spare_hosts:
            self._what_if.pause()
            planner = self._what_if.planner
            with self._calendar.during(interval(lease, self._what_if.now)):
                scores = planner.scorer.scores(planner.request(self._req_spec(lease), {}))
                self._spare_hosts[lease.id] = int(np.count_nonzero(scores > UNFIT))
        return self._spare_hosts[lease.id] >= need

    def rebook(self, lease: Lease, servers: int, undo: ExitStack) -> BookedLease:
        """Call it while the hosts are taken away. Its new room stays booked until `undo` closes."""
        self._what_if.pause()
        calendar, req_spec = self._calendar, self._req_spec(lease)
        former = calendar.bookings_of(lease.id)
        others: Counter[str] = Counter()
        if req_spec.group:
            others = self._what_if.members[req_spec.group.id] - _hosts(former)
        kept = [entry for entry in former if calendar.are_well([entry.claim])]
        entries, refusal = self._place_the_rest(lease, req_spec, kept, others)
        if refusal and kept and req_spec.group:  # its group may fit only if it moves as a whole
            entries, refusal = self._place_the_rest(lease, req_spec, [], others)
        if refusal:
            return BookedLease.of(lease, servers, refusal.message.removeprefix(OPENING).strip())
        undo.enter_context(calendar.supposing({lease.id: entries}))
        if req_spec.group:
            undo.enter_context(self._counting(req_spec.group.id, others + _hosts(entries)))
        return BookedLease.of(lease, servers)

    def _place_the_rest(
        self, lease: Lease, whole: RequestSpec, kept: list[Entry], others: Counter[str]
    ) -> tuple[list[Entry], Refusal | None]:
        """In free room if there is any, and else by preemption. It returns the kept ones too."""
        count = max(1, lease.count - len(kept))
        req_spec = replace(whole, count=count, min_count=count)
        members = others + _hosts(kept) if req_spec.group else others
        with self._calendar.supposing({lease.id: kept}):
            entries, refusal = self._plan(lease, req_spec, members)
            if refusal and (preempted := self._preempted(lease)):
                with self._calendar.supposing(preempted):
                    entries, refusal = self._plan(lease, req_spec, members)
        return kept + entries, refusal

    def _req_spec(self, lease: Lease) -> RequestSpec:
        what_if, hints = self._what_if, lease.spec.hints
        affinity = AffinityInfo(what_if.db, [lease.group_id], [lease.spec], False)
        what_if.add_groups([g for g in affinity.groups.values() if g.id not in what_if.groups])
        return RequestSpec(
            spec=lease.spec,
            project_id=lease.project_id,
            group=affinity.groups.get(lease.group_id or ""),
            same_hosts=hosts_of(hints.same_host, affinity.hinted_hosts),
            different_hosts=hosts_of(hints.different_host, affinity.hinted_hosts),
        )

    def _plan(
        self, lease: Lease, req_spec: RequestSpec, members: Counter[str]
    ) -> tuple[list[Entry], Refusal | None]:
        planner, window = self._what_if.planner, interval(lease, self._what_if.now)
        with self._calendar.during(window):
            decision = decide(planner, req_spec, members, Diagnosis())
            planner.undo(decision.placed[:])
        claims = (
            Claim("", each.host, each.share.amounts, each.share.fit, each.share.resources)
            for each in decision.placed
        )
        return [Entry(lease.id, c, window.start, window.end) for c in claims], decision.refusal

    def _preempted(self, lease: Lease) -> dict[str, list[Entry]]:
        """The pieces of all preemptible leases, if each made way for it."""
        start = interval(lease, self._what_if.now).start
        return {
            other.id: [
                replace(entry, end=min(entry.end, start), disk_stays=True)
                for entry in self._calendar.claims_of(other.id)
            ]
            for other in self._what_if.leases.values()
            if self._what_if.may_preempt(other)
        }

    @contextmanager
    def _counting(self, group_id: str, members: Counter[str]) -> Iterator[None]:
        former, self._what_if.members[group_id] = self._what_if.members[group_id], members
        yield
        self._what_if.members[group_id] = former


def _hosts(entries: Iterable[Entry]) -> Counter[str]:
    return Counter(entry.claim.host for entry in entries)


_KEEPS_DISKS = (
    "It would lose its disks: 0 other hosts share its storage. Bring the host back, or give up "
    "its disks with --lose-disks."
)
_NOT_CHECKED = "Planning ran out of time before it was checked."


def plan_drain(what_if: WhatIfFleet, plan_request: PlanRequest) -> Proposal:
    if (host := what_if.hosts.get(plan_request.host or "")) is None:
        raise NotFound(f"There is no host {plan_request.host!r}.")
    with ExitStack() as undo:
        bookings = _rebook(what_if, host.name, undo)
        proposal = _move_servers(what_if, host, plan_request)
    unchecked = any(each.reason == _NOT_CHECKED for each in bookings)
    return replace(proposal, bookings=bookings, cut_short=proposal.cut_short or unchecked)


def _rebook(what_if: WhatIfFleet, name: str, undo: ExitStack) -> tuple[BookedLease, ...]:
    """Reservations choose first, as they will when the host is disabled."""
    rebooker = Rebooker(what_if)
    if not (booked := rebooker.booked_on([name])):
        return ()
    with what_if.without([name], lost=False):
        return tuple(
            rebooker.rebook(lease, servers, undo)
            if what_if.in_time()
            else BookedLease.of(lease, servers, _NOT_CHECKED)
            for lease, servers in booked
        )


def _move_servers(what_if: WhatIfFleet, host: Host, plan_request: PlanRequest) -> Proposal:
    only = None if plan_request.only is None else set(plan_request.only)
    servers = [
        server for server in what_if.servers_on(host.name) if only is None or server.id in only
    ]
    found = {
        server.id: _with_its_disks(what_if, plan_request, mover_of(server, host))
        for server in servers
    }
    left = [each for each in found.values() if isinstance(each, Stuck)]
    units = []
    for unit in units_of(what_if, (each for each in found.values() if isinstance(each, Mover))):
        if busy := _busy_members(what_if, unit, found):
            reason = f"It moves with its affinity group, and {busy} of the members are busy."
            left += [stuck(mover.server, reason, passing=True) for mover in unit]
        else:
            units.append(unit)
    hard, easy = Bound(what_if).split(units, [one.server for unit in units for one in unit])
    first, stranded, cut_short = arrange(what_if, hard)
    last, unlucky = in_turn(what_if, easy)
    legs = tuple(leg for trial in first + last for leg in trial.legs())
    stranded = with_bookings(what_if, units, stranded + unlucky)
    return Proposal(legs=legs, stuck=(*stranded, *left), cut_short=cut_short)


def _with_its_disks(
    what_if: WhatIfFleet, plan_request: PlanRequest, mover: Mover | Stuck
) -> Mover | Stuck:
    if isinstance(mover, Stuck) or mover.wish.kind is not MoveKind.EVACUATION:
        return mover
    if what_if.sharing_storage(mover.server.at):
        return mover
    if plan_request.may_lose_disks(mover.server.id):
        return replace(mover, wish=replace(mover.wish, fresh_disk=True))
    return stuck(mover.server, _KEEPS_DISKS)


def _busy_members(what_if: WhatIfFleet, unit: Unit, found: dict[str, Mover | Stuck]) -> int:
    """Of its affinity group, on its host. It is worth waiting for them."""
    group = what_if.group_of(unit)
    if group is None or group.policy is not GroupPolicy.AFFINITY:
        return 0
    members = (
        found.get(s.id) for s in what_if.servers_on(unit[0].server.at) if s.group_id == group.id
    )
    return sum(isinstance(each, Stuck) and each.passing for each in members)
