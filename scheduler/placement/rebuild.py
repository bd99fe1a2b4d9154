"""Whether a host would take a server's new image."""

from msgspec.structs import replace

from hostler.model.decisions import Reason, RebuildCheck
from hostler.model.images import Image
from hostler.model.servers import Spec
from scheduler.placement.planner import Planner
from scheduler.placement.request_specs import RequestSpec

_NO_IMAGE = Image(id="", name=None)


def objections(planner: Planner, reimaging: RebuildCheck) -> list[Reason]:
    """Every filter is asked, since any may read the image.

    The server has its claim, so a full or disabled host is no objection. Such a reason is known
    by its holding for the former image too, and for none at all.
    """
    row = planner.fleet.rows.get(reimaging.host)
    if row is None:
        return []
    host = planner.fleet.subset([row])

    def unmet(spec: Spec) -> list[Reason]:
        request = planner.request(RequestSpec(spec=spec, project_id=reimaging.project_id), {})
        rules = planner.scorer.filters(request).values()
        failed = (rule for rule in rules if not rule.passes(host, request)[0])
        return [reason for rule in failed for reason in rule.reasons(host, request)]

    standing = set(unmet(reimaging.former)).intersection(unmet(_bare(reimaging.wanted)))
    return [reason for reason in unmet(reimaging.wanted) if reason not in standing]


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
