"""What a server that moves asks for, and where it goes. It writes nothing."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np
from msgspec.structs import astuple, replace

from hostler.ledger.moves import PlacedServer
from hostler.model.allocations import Amounts
from hostler.model.hosts import Host
from hostler.model.moves import MoveKind, MoveRequest
from hostler.model.server_groups import Group, GroupPolicy
from hostler.model.servers import Server, Spec
from scheduler.explain.refusals import Diagnosis
from scheduler.fleet.columns import Platform
from scheduler.fleet.timeline import FOREVER, Window
from scheduler.leases.calendar import Calendar
from scheduler.leases.fitting import INSTANT
from scheduler.placement.planner import Decision, Placement, Planner, decide
from scheduler.placement.request_specs import HostsByServer, RequestSpec, hosts_of
from scheduler.placement.scoring import UNFIT, best_rows
from scheduler.rules import Departure


def request_to_move(
    server: Server | PlacedServer,
    wish: MoveRequest,
    source: Host,
    group: Group | None,
    hinted_hosts: HostsByServer,
    storage_peers: tuple[str, ...] = (),
    uncleared: tuple[str, ...] = (),
    wanted: Spec | None = None,
) -> RequestSpec:
    """It is its owner's demand, whoever moves it. The host that its create named binds no more."""
    spec, inventory = wanted or server.spec, source.inventory
    evacuates = wish.kind is MoveKind.EVACUATION
    # A server that is gone, or is on the same lost host, is none to stay with.
    companions = tuple(
        id_
        for id_ in spec.hints.same_host
        if set(hinted_hosts.get(id_, ())) - ({source.name} if evacuates else set())
    )
    hints = replace(spec.hints, host=wish.host, same_host=companions)
    stays_shared = evacuates and bool(storage_peers) and not wish.fresh_disk
    platform = Platform(
        inventory.architecture,
        inventory.hypervisor_type,
        inventory.hypervisor_version,
        inventory.cpu_info,
    )
    return RequestSpec(
        spec=replace(spec, hints=hints),
        project_id=server.project_id,
        group=group,
        same_hosts=hosts_of(companions, hinted_hosts),
        different_hosts=hosts_of(hints.different_host, hinted_hosts),
        uncleared=uncleared,
        departure=Departure(
            source=source.name,
            platform=platform,
            disk_mb=server.spec.flavor.amounts.disk_mb,
            live=wish.kind is MoveKind.LIVE,
            machine=server.machine,
            with_its_disks=storage_peers if stays_shared or wish.needs_its_disks else None,
        ),
    )


def needed_until(calendar: Calendar, lease_id: str | None, now: float) -> float:
    """A leased server needs its next host only for the rest of its lease."""
    entries = calendar.claims_of(lease_id or "")
    if not entries or entries[0].disk_stays:
        return FOREVER
    return max(entries[0].end, now + INSTANT)


def showing(calendar: Calendar, window: Window) -> AbstractContextManager[None]:
    """The fleet already shows all the time to come, so most moves read no host's timeline."""
    return nullcontext() if window.end == FOREVER else calendar.during(window)


def storage_peers(source: Host, hosts: Iterable[Host]) -> tuple[str, ...]:
    """The other hosts that see its guests' disks."""
    if (storage := source.inventory.storage) is None:
        return ()
    return tuple(h.name for h in hosts if h.inventory.storage == storage and h.name != source.name)


_MOST_DOMAINS = 64  # of those that have the amounts, and are tried
_NO_DIAGNOSIS = Diagnosis()


def place_together(
    planner: Planner,
    req_specs: Sequence[RequestSpec],
    members: Mapping[str, int],
    preferred: Sequence[str | None] = (),
    diagnosis: Diagnosis = _NO_DIAGNOSIS,
) -> Decision:
    """The placements are in the demands' order, and stay claimed in the planner's fleet.

    The demands are of one group, or there is one. `members` leaves their own servers out.
    """
    if preferred and all(preferred):
        there = [
            _only_on(req_spec, host) for req_spec, host in zip(req_specs, preferred, strict=True)
        ]
        if (decision := _place_all(planner, there, members)).placed:
            return decision
    group = req_specs[0].group
    if members or len(req_specs) == 1 or group is None or group.policy is not GroupPolicy.AFFINITY:
        return _place_all(planner, req_specs, members, diagnosis)

    largest = max(req_specs, key=_size)
    scores = planner.scorer.scores(planner.request(largest, {})).copy()
    if not (best := best_rows(scores, 1)):
        return _place_all(planner, [largest], members)
    fleet, total = planner.fleet, sum((req_spec.shape.amounts for req_spec in req_specs), Amounts())
    for resource, need in enumerate(astuple(total)):
        scores[planner.sum_by_domain(fleet.everyone.free(resource), group.scope) < need] = UNFIT
    domains = fleet.domains(group.scope)
    for _ in range(_MOST_DOMAINS):
        if not (rows := best_rows(scores, 1)):
            break
        if (decision := _place_all(planner, req_specs, {fleet.names[rows[0]]: 1})).placed:
            return decision
        scores[np.flatnonzero(domains == domains[rows[0]])] = UNFIT
    return _place_all(planner, req_specs, {fleet.names[best[0]]: 1})  # for its reason


def _place_all(
    planner: Planner,
    req_specs: Sequence[RequestSpec],
    members: Mapping[str, int],
    diagnosis: Diagnosis = _NO_DIAGNOSIS,
) -> Decision:
    placed: dict[int, Placement] = {}
    present = Counter(members)
    for at in sorted(range(len(req_specs)), key=lambda at: _size(req_specs[at]), reverse=True):
        decision = decide(planner, req_specs[at], present, diagnosis)
        if not decision.placed:
            planner.undo(list(placed.values()))
            return decision
        placed[at] = decision.placed[0]
        present.update(decision.hosts)
    return Decision([placed[at] for at in range(len(req_specs))])


def _only_on(req_spec: RequestSpec, host: str | None) -> RequestSpec:
    hints = req_spec.spec.hints
    return replace(
        req_spec, spec=replace(req_spec.spec, hints=replace(hints, host=hints.host or host))
    )


def _size(req_spec: RequestSpec) -> tuple[int, int]:
    return req_spec.spec.flavor.memory_mb, req_spec.spec.flavor.vcpus
