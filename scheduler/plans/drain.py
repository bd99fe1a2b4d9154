"""Plans where all the servers of one host go, and the reservations that are booked on it."""

from contextlib import ExitStack

from msgspec.structs import replace

from hostler.model.errors import NotFound
from hostler.model.hosts import Host
from hostler.model.moves import MoveKind
from hostler.model.plans import BookedLease, PlanRequest, Proposal, Stuck
from hostler.model.server_groups import GroupPolicy
from scheduler.plans.bound import Bound
from scheduler.plans.group_moves import mover_of, parties_of, stuck, with_bookings
from scheduler.plans.rebooking import Rebooker
from scheduler.plans.search import arrange, in_turn
from scheduler.plans.what_if import Mover, Party, WhatIfFleet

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
    for party in parties_of(sketch, (each for each in found.values() if isinstance(each, Mover))):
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


def _busy_members(sketch: WhatIfFleet, party: Party, found: dict[str, Mover | Stuck]) -> int:
    """Of its affinity group, on its host. It is worth waiting for them."""
    group = sketch.group_of(party)
    if group is None or group.policy is not GroupPolicy.AFFINITY:
        return 0
    members = (
        found.get(s.id) for s in sketch.tenants(party[0].server.at) if s.group_id == group.id
    )
    return sum(isinstance(each, Stuck) and each.passing for each in members)
