"""Finds hosts for a request, and has what it leaves out explained. No I/O and no clock."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping
from random import Random

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from hostler.model.allocations import Amounts
from hostler.model.decisions import Candidate, Refusal
from hostler.model.server_groups import GroupPolicy, Scope
from hostler.model.topology import HostUsage
from scheduler.explain import refusals
from scheduler.fleet import Fleet, Share
from scheduler.fleet.columns import MEMORY, Ints
from scheduler.numa.fitting import fit_guest
from scheduler.placement.request_specs import RequestSpec
from scheduler.placement.scoring import UNFIT, RuleSet, Scorer, best_rows
from scheduler.rules import Departure, Request, Shape

RUNNERS_UP = 2


class Settings(Struct, frozen=True, kw_only=True):
    host_subset_size: int = 1
    pack_cells: bool = False
    count_new_members: bool = True


class Placement(Struct, frozen=True):
    host: str
    share: Share
    ranking: tuple[Candidate, ...]  # this host first


# Told of the server that found no host, and of how many of its demand did. It sees the fleet
# with those still in their places.
OnShortfall = Callable[[Request, int], None]


class Planner:
    def __init__(
        self,
        fleet: Fleet,
        rules: RuleSet,
        rng: Random,
        settings: Settings,
        pause: Callable[[], None] = lambda: None,
    ) -> None:
        """Long work calls `pause` often, so that other work can run meanwhile."""
        self.fleet, self.pause = fleet, pause
        self._rules, self._rng, self._settings = rules, rng, settings
        self._scorer = Scorer(fleet, rules)
        self._shortlist = max(settings.host_subset_size, 1 + RUNNERS_UP)
        self._vacant: Planner | None = None

    @property
    def scorer(self) -> Scorer:
        if self._scorer.epoch != self.fleet.epoch:
            self._scorer = Scorer(self.fleet, self._rules)
        return self._scorer

    def vacant(self) -> "Planner":
        """A planner for the same hosts, as if they were empty and well."""
        if self._vacant is None:
            fleet = self.fleet.vacant()
            self._vacant = Planner(fleet, self._rules, self._rng, self._settings, self.pause)
        return self._vacant

    def plan(
        self,
        req_spec: RequestSpec,
        members: Mapping[str, int],
        on_shortfall: OnShortfall | None = None,
    ) -> list[Placement]:
        """Claim a host in the fleet for as many servers as fit, if `min_count` of them do.

        `members` says where the demand's group has its claims. A demand that falls short of its
        `min_count`, or makes a rule raise, leaves the fleet as it was.
        """
        placed: list[Placement] = []
        try:
            unplaced = self._place(req_spec, self.request(req_spec, members), placed)
            if unplaced and on_shortfall:
                on_shortfall(unplaced, len(placed))
        except Exception:
            self.undo(placed)
            raise
        if len(placed) < req_spec.min_count:
            self.undo(placed)
        return placed

    def would_fit(self, req_spec: RequestSpec, members: Mapping[str, int]) -> bool:
        """Whether all of its servers would."""
        placed = self.plan(req_spec, members)
        complete = len(placed) == req_spec.count
        self.undo(placed)
        return complete

    def undo(self, placed: list[Placement]) -> None:
        while placed:
            self.fleet.claim(placed.pop().share, -1)

    def request(self, req_spec: RequestSpec, members: Mapping[str, int]) -> Request:
        spec, retry, group = req_spec.spec, req_spec.retry, req_spec.group
        request = Request(
            req_spec.shape,
            spec.flavor,
            spec.image,
            req_spec.project_id,
            spec.hints,
            req_spec.same_hosts,
            req_spec.different_hosts,
            retry.failed_hosts if retry else (),
            group,
            departure=req_spec.departure,
            uncleared=req_spec.uncleared,
        )
        if group is None:
            return request
        if retry and retry.named_hosts:
            # The late check saw real guests, and they outrank the claims.
            seen = Counter(retry.named_hosts)
            members = seen if group.policy is GroupPolicy.AFFINITY else seen | Counter(members)
        column = self.sum_by_domain(self.fleet.column_of(members), group.scope)
        return replace(request, members=column, has_members=bool(members))

    def sum_by_domain(self, column: Ints, scope: Scope) -> Ints:
        """For each host, the sum over its host, rack or zone."""
        if scope is Scope.HOST:
            return column
        domains = self.fleet.domains(scope)
        return np.bincount(domains, column).astype(np.int64)[domains]

    def share_of(self, shape: Shape, row: int, held: HostUsage, taken_mb: int = 0) -> Share | None:
        """What a server would take of a host that holds this, and `taken_mb` more of memory."""
        needs, amounts = shape.needs, shape.amounts
        if needs.numa is None:
            return Share(row, amounts, None, needs.resources)
        hosts = self.fleet.everyone
        free_mb = min(int(hosts.free(MEMORY)[row]) - taken_mb, int(hosts.total(MEMORY)[row]))
        inventory = self.fleet.inventory(row)
        fit = fit_guest(needs.numa, inventory, held, free_mb, self._settings.pack_cells)
        if fit is None:
            return None
        memory_mb = 0 if fit.huge else sum(cell.memory_mb for cell in fit.cells)
        amounts = Amounts(amounts.cpu_milli, memory_mb, amounts.disk_mb)
        return Share(row, amounts, fit, needs.resources)

    def _place(
        self, req_spec: RequestSpec, request: Request, placed: list[Placement]
    ) -> Request | None:
        """Returns the server that found no host, if any.

        The servers are equal, so taking any host that passes never lowers how many fit. Only
        affinity has to look ahead, since its first choice binds the others.
        """
        grouped = req_spec.count > 1 and self._settings.count_new_members
        if grouped and request.policy is GroupPolicy.AFFINITY:
            request = self._choose_domain(req_spec, request)
        return self._fill(request, req_spec.count, placed, grouped)

    def _fill(
        self, request: Request, count: int, placed: list[Placement], grouped: bool
    ) -> Request | None:
        scorer = self.scorer
        for _ in range(count):
            self.pause()
            rows = self._choose(scorer.best(request, self._shortlist))
            if not rows:
                return request
            share = self.share_of(request.shape, rows[0], self.fleet.held(rows[0]))
            if share is None:
                raise ValueError("the NUMA filter passed a host on which the guest does not fit")
            if scorer.reads_residents:
                share = replace(share, properties=tuple(request.image.properties.items()))
            if request.departure and self._keeps_disks(request.departure, share):
                share = replace(share, shares_disk=True)
            ranking = scorer.itemise(request, rows)
            self.fleet.claim(share)
            placed.append(Placement(self.fleet.names[share.row], share, ranking))
            if grouped and request.group is not None:
                members = request.members + self._domain_of(share.row, request.group.scope)
                request = replace(request, members=members, has_members=True)
        return None

    def _keeps_disks(self, departure: Departure, share: Share) -> bool:
        in_pool = self.fleet.one(share.row).in_pool_of(departure.source)[0]
        return bool(in_pool) and departure.disk_mb == share.amounts.disk_mb

    def _choose_domain(self, req_spec: RequestSpec, request: Request) -> Request:
        """Bind the servers to the best host, rack or zone that fits all, or else the most."""
        assert request.group is not None
        scope, scores = request.group.scope, self.scorer.scores(request).copy()
        room = self.scorer.room(request, scores, req_spec.count)
        bounds = np.where(scores > UNFIT, self.sum_by_domain(room, scope), 0).clip(
            max=req_spec.count
        )
        best, most = request, 0
        # Room is an upper bound, and for a NUMA guest only a trial tells the true number.
        while (bound := bounds.max(initial=0)) > most:
            roomiest = np.where(bounds == bound, scores, UNFIT)
            row = self._choose(best_rows(roomiest, self._shortlist))[0]
            domain = self._domain_of(row, scope)
            bound_request = replace(request, members=domain, has_members=True)
            trial: list[Placement] = []
            try:
                self._fill(bound_request, int(bound), trial, grouped=False)
                if len(trial) > most:
                    best, most = bound_request, len(trial)
            finally:
                self.undo(trial)
            bounds[domain > 0] = 0
        return best

    def _domain_of(self, row: int, scope: Scope) -> Ints:
        domains = self.fleet.domains(scope)
        column: Ints = (domains == domains[row]).astype(np.int64)
        return column

    def _choose(self, best: list[int]) -> list[int]:
        """The winner's row, and then those of the best others."""
        subset_size = self._settings.host_subset_size
        if subset_size > 1 and best:
            best.insert(0, best.pop(self._rng.randrange(min(subset_size, len(best)))))
        return best[: 1 + RUNNERS_UP]


LOG = logging.getLogger(__name__)


class Decision(Struct, frozen=True):
    """The places of a demand's first servers, in order. `refusal` speaks for the others."""

    placed: list[Placement]
    refusal: Refusal | None = None

    @property
    def hosts(self) -> tuple[str, ...]:
        return tuple(placement.host for placement in self.placed)


def decide(
    planner: Planner,
    req_spec: RequestSpec,
    members: Mapping[str, int],
    diagnosis: refusals.Diagnosis,
) -> Decision:
    """What is placed stays claimed in the planner's fleet."""
    explained: list[Refusal] = []

    def explain(request: Request, placed: int) -> None:
        filters = planner.scorer.filters(request)
        explained.append(
            refusals.explain(planner.fleet, filters, request, req_spec, placed, diagnosis)
        )

    try:
        return Decision(planner.plan(req_spec, members, explain), *explained)
    except Exception as error:
        # Left waiting, the demand would be the oldest of every batch, and fail each of them.
        LOG.exception("A placement rule failed")
        return Decision([], refusals.rule_failed(planner.fleet, req_spec, error))
