"""The moves of a rebalance that bring groups nearer to their policies."""

from collections.abc import Iterator

import numpy as np

from hostler.ledger.moves.placed_servers import PlacedServer
from hostler.model.plans import Stuck
from hostler.model.server_groups import Group, GroupPolicy
from scheduler.fleet.columns import Mask
from scheduler.placement.scoring import UNFIT, best_rows
from scheduler.plans.draft import Draft
from scheduler.plans.group_moves import refused, stuck, with_bookings
from scheduler.plans.what_if import Mover, Party, TrialMove

MOST_HOSTS = 8  # that are tried for one move


def mend_hard(draft: Draft) -> list[Stuck]:
    """Returns the servers that keep a group broken. The groups that need fewest moves go first."""
    left: list[Stuck] = []
    for group in sorted(draft.broken(hard=True), key=draft.breach):
        if not draft.goes_on():
            break
        left += (_gather if group.policy is GroupPolicy.AFFINITY else _part)(draft, group)
    return left


def mend_soft(draft: Draft) -> None:
    for group in sorted(draft.broken(hard=False), key=draft.breach, reverse=True):
        while draft.goes_on() and draft.breach(group) and (step := _soft_step(draft, group)):
            draft.add(step, _why(group))


def _part(draft: Draft, group: Group) -> list[Stuck]:
    """The smallest members leave each host, rack or zone that has too many."""
    sketch, left = draft.sketch, []

    def is_crowded(server: PlacedServer) -> bool:
        tally = draft.domains.tally(group, sketch.members[group.id])
        return tally[draft.domains.of(server.at, group.scope)] > group.limit

    for server in draft.members_of(group):
        if not is_crowded(server) or not draft.goes_on():
            continue
        if isinstance(mover := draft.mover_of(server), Stuck):
            left.append((server, mover))
        elif step := _best_step(draft, (mover,), sketch.scores((mover,)) > UNFIT):
            draft.add(step, _why(group))
        else:
            left.append((server, _no_host(draft, (mover,))[0]))
    return [reason for server, reason in left if is_crowded(server)]


def _gather(draft: Draft, group: Group) -> list[Stuck]:
    """Strays move as one, since each alone would still be apart from the others."""
    left: list[Stuck] = []
    for strays in _strays(draft, group):
        found = [draft.mover_of(server) for server in strays]
        party = tuple(each for each in found if isinstance(each, Mover))
        if len(party) < len(found):
            left = left or [each for each in found if isinstance(each, Stuck)]
        elif len(party) > draft.budget:
            reason = f"Mending its group takes {len(party)} moves; the budget has {draft.budget}."
            return [stuck(server, reason) for server in strays]
        elif (step := draft.sketch.best_step(party)[0]) and draft.is_welcome(step):
            draft.add(step, _why(group))
            if not draft.breach(group):
                return []
            draft.drop_last()  # a member that is only booked, or has moved, is elsewhere
        else:
            left = left or _no_host(draft, party)
    return left


def _strays(draft: Draft, group: Group) -> Iterator[list[PlacedServer]]:
    """All but the members of one domain, the largest first; and at last all."""
    members, domains = draft.members_of(group), draft.domains
    for home, _ in domains.tally(group, draft.sketch.members[group.id]).most_common(MOST_HOSTS):
        if strays := [server for server in members if domains.of(server.at, group.scope) != home]:
            yield strays
    if members:
        yield members


def _soft_step(draft: Draft, group: Group) -> TrialMove | None:
    """The one that gains most, and of those the smallest server's."""
    best, most = None, 0
    for mover in draft.movers(draft.members_of(group)):
        draft.sketch.pause()
        gain = draft.soft_gain((mover,))
        if gain[draft.loads.open].max(initial=0) <= most or not draft.goes_on():
            continue
        gain = np.where(draft.allowed((mover,)), gain, 0)
        if (top := int(gain.max())) > most and (step := _best_step(draft, (mover,), gain == top)):
            best, most = step, top
    return best


def _best_step(draft: Draft, party: Party, among: Mask) -> TrialMove | None:
    """To the one of these hosts that does most for the loads."""
    _, gain = draft.loads.forecast(party)
    for row in best_rows(np.where(among, gain, UNFIT), MOST_HOSTS):
        if (step := draft.sketch.step_to(party, row)) and draft.is_welcome(step):
            return step
    return None


def _no_host(draft: Draft, party: Party) -> list[Stuck]:
    if refusal := draft.sketch.best_step(party)[1].refusal:
        return with_bookings(draft.sketch, [party], refused(party, refusal))
    reason = "Where it fits, another server's different_host hint names it."
    return [stuck(mover.server, reason) for mover in party]


def _why(group: Group) -> str:
    return f"mends {group.policy} group {group.name}"
