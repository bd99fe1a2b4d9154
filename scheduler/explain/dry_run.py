"""Dry runs: what would become of a create now, and whether a host would take a new image."""

from collections.abc import Callable, Mapping

import numpy as np
from msgspec.structs import replace

from hostler.model.allocations import Allocation
from hostler.model.decisions import DryRunResult, Reason, RebuildCheck
from hostler.model.images import Image
from hostler.model.server_groups import GroupPolicy
from hostler.model.servers import Spec
from scheduler.explain.booking_conflicts import ConflictFinder
from scheduler.explain.refusals import Diagnosis
from scheduler.explain.suggestions import diagnose
from scheduler.fleet.columns import Ints
from scheduler.placement.planner import Planner, decide
from scheduler.placement.request_specs import RequestSpec
from scheduler.rules import Shape

_BEYOND_ANY_HOST = 1_000_000


def dry_run(
    planner: Planner,
    req_spec: RequestSpec,
    members: Mapping[str, int],
    in_time: Callable[[], bool],
    finder: ConflictFinder | None = None,
) -> DryRunResult:
    """It leaves the fleet as it was."""
    decision = decide(planner, req_spec, members, Diagnosis())
    hosts, ranking = decision.hosts, decision.placed[0].ranking if decision.placed else ()
    planner.undo(decision.placed)
    if decision.refusal:
        booking = finder.find(req_spec, members, in_time) if finder else None
        diagnosis = diagnose(planner, req_spec, members, in_time, booking=booking)
        decision = decide(planner, req_spec, members, diagnosis)
        planner.undo(decision.placed)
    room, exact = _room(planner, replace(req_spec, count=1, min_count=1), members, in_time)
    return DryRunResult(
        hosts=hosts,
        ranking=ranking,
        refusal=decision.refusal,
        room=max(room, len(hosts)),
        room_is_exact=exact,
    )


def _room(
    planner: Planner, req_spec: RequestSpec, members: Mapping[str, int], in_time: Callable[[], bool]
) -> tuple[int, bool]:
    request = planner.request(req_spec, members)
    room = planner.scorer.room(request, planner.scorer.scores(request), _BEYOND_ANY_HOST)
    exact = request.shape.needs.numa is None or _count_fits(planner, request.shape, room, in_time)
    group = request.group
    if group is None or not group.policy.hard or not room.any():
        return int(room.sum()), exact
    by_domain = planner.sum_by_domain(room, group.scope)
    if group.policy is GroupPolicy.AFFINITY:
        return int(by_domain.max()), exact
    allowed = np.minimum(by_domain, (group.limit - request.members).clip(min=0))
    _, one_host_of_each = np.unique(planner.fleet.domains(group.scope), return_index=True)
    return int(allowed[one_host_of_each].sum()), exact


def _count_fits(planner: Planner, shape: Shape, room: Ints, in_time: Callable[[], bool]) -> bool:
    """Lower each host's bound to the guests that really fit. Says whether there was time to."""
    for row in np.flatnonzero(room).tolist():
        if not in_time():
            room[row:] = room[row:].clip(max=1)  # the filter has shown that one fits
            return False
        held, taken_mb, count = planner.fleet.held(row), 0, 0
        while count < room[row] and (share := planner.share_of(shape, row, held, taken_mb)):
            held, taken_mb = (
                held + Allocation(share.amounts, share.fit),
                taken_mb + share.amounts.memory_mb,
            )
            count += 1
        room[row] = count
    return True


_NO_IMAGE = Image(id="", name=None)


def objections(planner: Planner, check: RebuildCheck) -> list[Reason]:
    """Every filter is asked, since any may read the image.

    The server has its claim, so a full or disabled host is no objection. Such a reason is known
    by its holding for the former image too, and for none at all.
    """
    row = planner.fleet.rows.get(check.host)
    if row is None:
        return []
    host = planner.fleet.subset([row])

    def unmet(spec: Spec) -> list[Reason]:
        request = planner.request(RequestSpec(spec=spec, project_id=check.project_id), {})
        rules = planner.scorer.filters(request).values()
        failed = (rule for rule in rules if not rule.passes(host, request)[0])
        return [reason for rule in failed for reason in rule.reasons(host, request)]

    standing = set(unmet(check.former)).intersection(unmet(_bare(check.wanted)))
    return [reason for reason in unmet(check.wanted) if reason not in standing]


def _bare(spec: Spec) -> Spec:
    needs = replace(
        spec.needs,
        traits=(),
        forbidden_traits=(),
        architecture=None,
        hypervisor_type=None,
        hypervisor_version=None,
    )
    return replace(spec, image=_NO_IMAGE, needs=needs)
