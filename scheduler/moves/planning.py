"""What a server that moves asks for, and where it goes. It writes nothing."""

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from hostler.ledger.moves import PlacedServer
from hostler.model.allocations import Amounts
from hostler.model.moves import MoveKind, MoveRequest
from hostler.model.server_groups import Group, GroupPolicy
from hostler.model.servers import Server, Spec
from scheduler.explain.refusals import UNDIAGNOSED, Diagnosis
from scheduler.fleet.cache import FleetView
from scheduler.placement.planner import Decision, Placement, Planner
from scheduler.placement.request_specs import NO_MEMBERS, RequestSpec
from scheduler.placement.scoring import UNFIT, best_rows
from scheduler.rules import Departure

_MOST_DOMAINS = 64  # of those that have the amounts, and are tried


def request_to_move(
    view: FleetView,
    server: Server | PlacedServer,
    wish: MoveRequest,
    spec: Spec,
    source: str,
    uncleared: tuple[str, ...],
) -> RequestSpec:
    """It is its owner's request, whoever moves it. The host that its create named binds no more."""
    affinity, evacuates = view.affinity, wish.kind is MoveKind.EVACUATION
    affinity.read((), [spec])
    # A server that is gone, or is on the same lost host, is none to stay with.
    lost = {source} if evacuates else set()
    companions = tuple(id_ for id_ in spec.hints.same_host if set(affinity.hosts[id_]) - lost)
    peers = view.fleet.pools.hosts_sharing_with(source) if evacuates or wish.shared_only else ()
    stays_shared = evacuates and bool(peers) and not wish.fresh_disk
    departure = Departure(
        source=source,
        platform=view.fleet.one(view.fleet.rows[source]).platforms()[0],
        disk_mb=server.spec.flavor.amounts.disk_mb,
        live=wish.kind is MoveKind.LIVE,
        machine=server.machine,
        with_its_disks=peers if stays_shared or wish.needs_its_disks else None,
    )
    spec = replace(spec, hints=replace(spec.hints, host=wish.host, same_host=companions))
    return affinity.req_spec(server, spec, uncleared=uncleared, departure=departure)


def other_members(
    view: FleetView, group: Group | None, kind: MoveKind, sources: Iterable[str]
) -> Counter[str]:
    """Those that move together count only where they go, and no lost host binds an evacuee."""
    if group is None:
        return Counter()
    members, hosts = view.affinity.members[group.id] - Counter(sources), view.calendar.hosts
    if group.policy is GroupPolicy.AFFINITY and kind is MoveKind.EVACUATION:
        return Counter(
            {h: n for h, n in members.items() if h in hosts and not hosts[h].forced_down}
        )
    return members


def place_together(
    planner: Planner,
    req_specs: Sequence[RequestSpec],
    members: Counter[str],
    preferred: Sequence[str | None] = (),
    diagnosis: Diagnosis = UNDIAGNOSED,
) -> Decision:
    """Servers of different sizes that move as one: all of them in their order, or none.

    They are of one group, or there is one. `members` leaves them out. Nothing stays claimed.
    """
    if preferred and all(preferred):
        pairs = zip(req_specs, preferred, strict=True)
        there = [each.with_hints(host=each.spec.hints.host or host) for each, host in pairs]
        if (decision := _place_all(planner, there, members)).placed:
            return decision
    group, fleet = req_specs[0].group, planner.fleet
    if members or len(req_specs) == 1 or group is None or group.policy is not GroupPolicy.AFFINITY:
        return _place_all(planner, req_specs, members, diagnosis)

    largest = replace(max(req_specs, key=_size), members=NO_MEMBERS)
    scores = planner.scores(largest).copy()
    if not (best := best_rows(scores, 1)):
        return planner.try_decide(largest)
    scores[~fleet.has_free(total_of(req_specs), group.scope)] = UNFIT
    domains = fleet.domains(group.scope)
    for _ in range(_MOST_DOMAINS):
        if not (rows := best_rows(scores, 1)):
            break
        if (decision := _place_all(planner, req_specs, [fleet.names[rows[0]]])).placed:
            return decision
        scores[domains == domains[rows[0]]] = UNFIT
    return _place_all(planner, req_specs, [fleet.names[best[0]]])  # for its reason


def total_of(req_specs: Iterable[RequestSpec]) -> Amounts:
    return sum((each.shape.amounts for each in req_specs), Amounts())


def _place_all(
    planner: Planner,
    req_specs: Sequence[RequestSpec],
    members: Iterable[str],
    diagnosis: Diagnosis = UNDIAGNOSED,
) -> Decision:
    placed: dict[int, Placement] = {}
    present = Counter(members)
    for at in sorted(range(len(req_specs)), key=lambda at: _size(req_specs[at]), reverse=True):
        decision = planner.decide(replace(req_specs[at], members=present), diagnosis)
        if not decision.placed:
            break
        placed[at] = decision.placed[0]
        present.update(decision.hosts)
    planner.undo(list(placed.values()))
    return Decision([placed[at] for at in sorted(placed)]) if decision.placed else decision


def _size(req_spec: RequestSpec) -> tuple[int, int]:
    return req_spec.spec.flavor.memory_mb, req_spec.spec.flavor.vcpus
