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
from scheduler.leases.cache import arrival_order
from scheduler.leases.reservations import interval
from scheduler.leases.timeline import Entry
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
    def __init__(self, sketch: WhatIfFleet) -> None:
        self._sketch, self._calendar = sketch, sketch.calendar
        self._spare_hosts: dict[str, int] = {}

    def booked_on(self, hosts: Collection[str]) -> list[tuple[Lease, int]]:
        """Each reservation in its turn, with the number of its servers that are booked there."""
        pieces = (piece for name in hosts for piece in self._calendar.on_host(name))
        counts = Counter(p.lease_id for p in pieces if p.booked and p.end > self._sketch.now)
        found = (self._sketch.leases[lease_id] for lease_id in counts)
        reserved = (lease for lease in found if lease.state is LeaseState.RESERVED)
        return [(lease, counts[lease.id]) for lease in sorted(reserved, key=arrival_order)]

    def is_easy(self, lease: Lease, need: int) -> bool:
        """Whether `need` hosts each have room for one more of its servers, as the fleet was."""
        if lease.group_id or lease.spec.hints.same_host or lease.at_risk:
            return False
        if lease.id not in self._spare_hosts:
            self._sketch.pause()
            planner = self._sketch.planner
            with self._calendar.during(interval(lease, self._sketch.now)):
                scores = planner.scorer.scores(planner.request(self._demand(lease), {}))
                self._spare_hosts[lease.id] = int(np.count_nonzero(scores > UNFIT))
        return self._spare_hosts[lease.id] >= need

    def rebook(self, lease: Lease, servers: int, undo: ExitStack) -> BookedLease:
        """Call it while the hosts are taken away. Its new room stays booked until `undo` closes."""
        self._sketch.pause()
        calendar, demand = self._calendar, self._demand(lease)
        former = calendar.bookings_of(lease.id)
        others: Counter[str] = Counter()
        if demand.group:
            others = self._sketch.members[demand.group.id] - _hosts(former)
        kept = [piece for piece in former if calendar.are_well([piece.claim])]
        pieces, refusal = self._place_the_rest(lease, demand, kept, others)
        if refusal and kept and demand.group:  # its group may fit only if it moves as a whole
            pieces, refusal = self._place_the_rest(lease, demand, [], others)
        if refusal:
            return BookedLease.of(lease, servers, refusal.message.removeprefix(OPENING).strip())
        undo.enter_context(calendar.supposing({lease.id: pieces}))
        if demand.group:
            undo.enter_context(self._counting(demand.group.id, others + _hosts(pieces)))
        return BookedLease.of(lease, servers)

    def _place_the_rest(
        self, lease: Lease, whole: RequestSpec, kept: list[Entry], others: Counter[str]
    ) -> tuple[list[Entry], Refusal | None]:
        """In free room if there is any, and else by preemption. It returns the kept ones too."""
        count = max(1, lease.count - len(kept))
        demand = replace(whole, count=count, min_count=count)
        members = others + _hosts(kept) if demand.group else others
        with self._calendar.supposing({lease.id: kept}):
            pieces, refusal = self._plan(lease, demand, members)
            if refusal and (preempted := self._preempted(lease)):
                with self._calendar.supposing(preempted):
                    pieces, refusal = self._plan(lease, demand, members)
        return kept + pieces, refusal

    def _demand(self, lease: Lease) -> RequestSpec:
        sketch, hints = self._sketch, lease.spec.hints
        around = AffinityInfo(sketch.db, [lease.group_id], [lease.spec], False)
        sketch.add_groups([g for g in around.groups.values() if g.id not in sketch.groups])
        return RequestSpec(
            spec=lease.spec,
            project_id=lease.project_id,
            group=around.groups.get(lease.group_id or ""),
            same_hosts=hosts_of(hints.same_host, around.whereabouts),
            different_hosts=hosts_of(hints.different_host, around.whereabouts),
        )

    def _plan(
        self, lease: Lease, demand: RequestSpec, members: Counter[str]
    ) -> tuple[list[Entry], Refusal | None]:
        planner, window = self._sketch.planner, interval(lease, self._sketch.now)
        with self._calendar.during(window):
            decision = decide(planner, demand, members, Diagnosis())
            planner.undo(decision.placed[:])
        claims = (
            Claim("", each.host, each.share.amounts, each.share.fit, each.share.resources)
            for each in decision.placed
        )
        return [Entry(lease.id, c, window.start, window.end) for c in claims], decision.refusal

    def _preempted(self, lease: Lease) -> dict[str, list[Entry]]:
        """The pieces of all preemptible leases, if each made way for it."""
        start = interval(lease, self._sketch.now).start
        return {
            other.id: [
                replace(piece, end=min(piece.end, start), disk_stays=True)
                for piece in self._calendar.claims_of(other.id)
            ]
            for other in self._sketch.leases.values()
            if self._sketch.may_preempt(other)
        }

    @contextmanager
    def _counting(self, group_id: str, members: Counter[str]) -> Iterator[None]:
        former, self._sketch.members[group_id] = self._sketch.members[group_id], members
        yield
        self._sketch.members[group_id] = former


def _hosts(pieces: Iterable[Entry]) -> Counter[str]:
    return Counter(piece.claim.host for piece in pieces)


_KEEPS_DISKS = (
    "It would lose its disks: 0 other hosts share its storage. Bring the host back, or give up "
    "its disks with --lose-disks."
)
_NOT_CHECKED = "Planning ran out of time before it was checked."


def plan_drain(sketch: WhatIfFleet, aim: PlanRequest) -> Proposal:
    if (host := sketch.hosts.get(aim.host or "")) is None:
        raise NotFound(f"There is no host {aim.host!r}.")
    with ExitStack() as undo:
        bookings = _rebook(sketch, host.name, undo)
        proposal = _move_servers(sketch, host, aim)
    unchecked = any(each.reason == _NOT_CHECKED for each in bookings)
    return replace(proposal, bookings=bookings, cut_short=proposal.cut_short or unchecked)


def _rebook(sketch: WhatIfFleet, name: str, undo: ExitStack) -> tuple[BookedLease, ...]:
    """Reservations choose first, as they will when the host is disabled."""
    rebooker = Rebooker(sketch)
    if not (booked := rebooker.booked_on([name])):
        return ()
    with sketch.without([name], lost=False):
        return tuple(
            rebooker.rebook(lease, servers, undo)
            if sketch.in_time()
            else BookedLease.of(lease, servers, _NOT_CHECKED)
            for lease, servers in booked
        )


def _move_servers(sketch: WhatIfFleet, host: Host, aim: PlanRequest) -> Proposal:
    only = None if aim.only is None else set(aim.only)
    servers = [server for server in sketch.tenants(host.name) if only is None or server.id in only]
    found = {server.id: _with_its_disks(sketch, aim, mover_of(server, host)) for server in servers}
    left = [each for each in found.values() if isinstance(each, Stuck)]
    parties = []
    for party in units_of(sketch, (each for each in found.values() if isinstance(each, Mover))):
        if busy := _busy_members(sketch, party, found):
            reason = f"It moves with its affinity group, and {busy} of the members are busy."
            left += [stuck(mover.server, reason, passing=True) for mover in party]
        else:
            parties.append(party)
    hard, easy = Bound(sketch).split(parties, [one.server for party in parties for one in party])
    first, stranded, cut_short = arrange(sketch, hard)
    last, unlucky = in_turn(sketch, easy)
    legs = tuple(leg for step in first + last for leg in step.legs())
    stranded = with_bookings(sketch, parties, stranded + unlucky)
    return Proposal(legs=legs, stuck=(*stranded, *left), cut_short=cut_short)


def _with_its_disks(sketch: WhatIfFleet, aim: PlanRequest, mover: Mover | Stuck) -> Mover | Stuck:
    if isinstance(mover, Stuck) or mover.wish.kind is not MoveKind.EVACUATION:
        return mover
    if sketch.sharing_storage(mover.server.at):
        return mover
    if aim.may_lose_disks(mover.server.id):
        return replace(mover, wish=replace(mover.wish, fresh_disk=True))
    return stuck(mover.server, _KEEPS_DISKS)


def _busy_members(sketch: WhatIfFleet, party: Unit, found: dict[str, Mover | Stuck]) -> int:
    """Of its affinity group, on its host. It is worth waiting for them."""
    group = sketch.group_of(party)
    if group is None or group.policy is not GroupPolicy.AFFINITY:
        return 0
    members = (
        found.get(s.id) for s in sketch.tenants(party[0].server.at) if s.group_id == group.id
    )
    return sum(isinstance(each, Stuck) and each.passing for each in members)
