"""Plans where all the servers of one host go."""

from msgspec.structs import replace

from hostler.model.errors import NotFound
from hostler.model.groups import Policy
from hostler.model.moves import MoveKind
from hostler.model.plans import Aim, Proposal, Stuck
from scheduler.moves.ease import Ease
from scheduler.moves.parties import mover_of, parties_of, stuck
from scheduler.moves.search import arrange, in_turn
from scheduler.moves.sketch import Mover, Party, Sketch


def plan_drain(sketch: Sketch, aim: Aim) -> Proposal:
    if (host := sketch.hosts.get(aim.host or "")) is None:
        raise NotFound(f"There is no host {aim.host!r}.")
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
    hard, easy = Ease(sketch).split(parties, [one.server for party in parties for one in party])
    first, stranded = arrange(sketch, hard)
    last, unlucky = in_turn(sketch, easy)
    legs = tuple(leg for step in first + last for leg in step.legs())
    return Proposal(legs=legs, stuck=(*stranded, *unlucky, *left))


def _with_its_disks(sketch: Sketch, aim: Aim, mover: Mover | Stuck) -> Mover | Stuck:
    if isinstance(mover, Stuck) or mover.wish.kind is not MoveKind.EVACUATION:
        return mover
    if mover.server.id in aim.fresh_disk and not sketch.sharing_storage(mover.server.at):
        return replace(mover, wish=replace(mover.wish, fresh_disk=True))
    if aim.keep_disks and not sketch.sharing_storage(mover.server.at):
        return stuck(mover.server, "It would lose its disks: 0 other hosts share its storage.")
    return mover


def _busy_members(sketch: Sketch, party: Party, found: dict[str, Mover | Stuck]) -> int:
    """Of its affinity group, on its host. It is worth waiting for them."""
    group = sketch.group_of(party)
    if group is None or group.policy is not Policy.AFFINITY:
        return 0
    members = (
        found.get(s.id) for s in sketch.tenants(party[0].server.at) if s.group_id == group.id
    )
    return sum(isinstance(each, Stuck) and each.passing for each in members)
