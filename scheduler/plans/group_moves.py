"""Which servers can move at all, in what way, and which of them must move as one."""

from collections.abc import Iterable

from msgspec.structs import replace

from hostler.ledger.moves.placed_servers import PlacedServer
from hostler.model.decisions import Refusal
from hostler.model.hosts import Host
from hostler.model.moves import MoveKind, MoveRequest
from hostler.model.plans import Stuck
from hostler.model.server_groups import GroupPolicy
from hostler.model.servers import State
from scheduler.explain.refusals import OPENING, describe_booking
from scheduler.plans.what_if import Mover, Party, WhatIfFleet

_LIVE, _COLD = MoveRequest(kind=MoveKind.LIVE), MoveRequest(kind=MoveKind.COLD)
EVACUATION = MoveRequest(kind=MoveKind.EVACUATION)
SUSPENDED = "It is suspended, and cannot move until its lease resumes."


def mover_of(server: PlacedServer, host: Host) -> Mover | Stuck:
    if server.task:
        return stuck(server, f"It is busy ({server.task}).", passing=True)
    if server.state is State.RESIZED:
        return stuck(server, "Its resize or migration awaits a confirm or a revert.")
    if server.state is State.SUSPENDED:
        return stuck(server, SUSPENDED)
    if server.host != host.name:
        return stuck(server, "It is in the middle of a move.", passing=True)
    if host.forced_down:
        return Mover(server, EVACUATION)
    if not host.up:
        return stuck(server, "Its host does not answer. To evacuate it, force the host down.")
    if server.state is State.ERROR:
        return stuck(server, "It is in ERROR. Reboot, rebuild or delete it.")
    return Mover(server, _LIVE if server.state is State.ACTIVE else _COLD)


def parties_of(sketch: WhatIfFleet, movers: Iterable[Mover]) -> list[Party]:
    found: dict[str, list[Mover]] = {}
    for mover in movers:
        group = sketch.groups.get(mover.server.group_id or "")
        key = group.id if group and group.policy is GroupPolicy.AFFINITY else mover.server.id
        found.setdefault(key, []).append(mover)
    return [tuple(some) for some in found.values()]


def stuck(server: PlacedServer, reason: str, passing: bool = False) -> Stuck:
    return Stuck(server_id=server.id, name=server.name, reason=reason, passing=passing)


def refused(party: Party, refusal: Refusal | None) -> list[Stuck]:
    assert refusal is not None
    reason = refusal.message.removeprefix(OPENING).strip()
    if len(party) > 1:
        flavors = [mover.server.spec.flavor for mover in party]
        vcpus, memory = sum(f.vcpus for f in flavors), sum(f.memory_mb for f in flavors)
        reason = (
            f"Its affinity group moves as one: {len(party)} servers, with {vcpus} vCPUs and "
            f"{memory} MiB. For one of them: {reason}"
        )
    return [
        Stuck(server_id=mover.server.id, name=mover.server.name, reason=reason, refusal=refusal)
        for mover in party
    ]


def with_bookings(
    sketch: WhatIfFleet, parties: Iterable[Party], stranded: list[Stuck]
) -> list[Stuck]:
    """A reason names the booking that keeps its server out, if one does."""
    ids = {each.server_id for each in stranded}
    said: dict[str, str] = {}
    for party in parties:
        if ids.isdisjoint(mover.server.id for mover in party):
            continue
        if booking := sketch.booking_in_the_way(party):
            said |= {mover.server.id: f" {describe_booking(booking)}" for mover in party}
    return [replace(each, reason=each.reason + said.get(each.server_id, "")) for each in stranded]
