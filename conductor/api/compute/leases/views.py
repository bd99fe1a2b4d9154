"""A lease's JSON. It names no host, and nothing of other projects."""

from collections.abc import Sequence

from conductor.api.framework import wire
from conductor.api.framework.routes import Json, Request
from hostler.ledger import leases
from hostler.ledger.servers import blockers
from hostler.model.allocations import MILLI
from hostler.model.leases import CLOSED, IN_LINE, Estimate, Lease, LeaseState

_WAITING = IN_LINE | {LeaseState.RESERVED}


def listed(request: Request, page: Sequence[Lease]) -> list[Json]:
    found = _prospects(request, page, explain=False)
    return [_view(lease, found.get(lease.id, Estimate())) for lease in page]


def shown(request: Request, lease: Lease, just_made: bool = False) -> Json:
    with request.ledger.read() as db:
        servers = leases.servers_of(db, [lease])[lease.id]
    prospect = prospect_of(request, lease, just_made)
    more = {"servers": [server.id for server in servers], "waits_for": prospect.waits_for or None}
    return {"lease": _view(lease, prospect) | more}


def prospect_of(request: Request, lease: Lease, just_made: bool = False) -> Estimate:
    if lease.state is LeaseState.PENDING:
        return Estimate(waits_for="No scheduler has decided on it yet.")
    return _prospects(request, [lease], explain=True, optional=just_made).get(lease.id, Estimate())


def _prospects(
    request: Request, some: Sequence[Lease], explain: bool, optional: bool = False
) -> dict[str, Estimate]:
    if not (waiting := [lease for lease in some if lease.state in _WAITING]):
        return {}
    with request.ledger.read() as db:
        blocked = blockers.of_leases(db, waiting)
    ids = [lease.id for lease in waiting if lease.id not in blocked]
    found = request.operations.leases.estimates(ids, explain, optional) if ids else {}
    return found | {
        id_: Estimate(waits_for=blocker.message, blocked=True) for id_, blocker in blocked.items()
    }


def _view(lease: Lease, prospect: Estimate) -> Json:
    flavor, terms = lease.spec.flavor, lease.terms
    start, firm = prospect.expected_start, prospect.firm
    at_risk = lease.at_risk or (prospect.blocked and lease.state is LeaseState.RESERVED)
    if lease.state is LeaseState.RESERVED:  # its row says as much, with or without a scheduler
        start, firm = terms.start, not at_risk
    eviction = None if lease.state in CLOSED else lease.eviction
    return {
        "id": lease.id,
        "name": lease.name,
        "project_id": lease.project_id,
        "user_id": lease.user_id,
        "kind": terms.kind,
        "state": lease.state,
        "count": lease.count,
        "resources": {
            "cpu": flavor.amounts.cpu_milli / MILLI,
            "vcpus": flavor.vcpus,
            "memory_mb": flavor.memory_mb,
            "disk_gb": flavor.root_gb,
        },
        "start": _time(terms.start),
        "duration": terms.duration,
        "preemptible": terms.preemptible,
        "created_at": _time(lease.created_at),
        "started_at": _time(lease.started_at),
        "ends_at": _time(lease.ends_at),
        "closed_at": _time(lease.closed_at),
        "position": prospect.position,
        "expected_start": _time(start),
        "expected_end": _time(_expected_end(lease, start)),
        "firm": firm,
        "at_risk": at_risk,
        "preempted_at": _time(eviction.begin_at if eviction else None),
        "preemptions": lease.preemptions,
        "reason": prospect.waits_for if prospect.blocked else lease.fault and lease.fault.message,
    }


def _expected_end(lease: Lease, start: float | None) -> float | None:
    if lease.state is LeaseState.RUNNING:
        return lease.ends_at
    return None if start is None or lease.time_left is None else start + lease.time_left


def _time(seconds: float | None) -> str | None:
    return None if seconds is None else wire.iso_time(seconds)
