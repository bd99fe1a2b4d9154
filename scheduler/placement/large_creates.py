"""Plans a create of many servers outside the write lock, and checks the plan inside it."""

from collections import Counter
from typing import NamedTuple

from hostler.model.servers import Waiting
from hostler.model.topology import HostUsage
from scheduler.fleet import Fleet
from scheduler.fleet.timeline import OPEN_ENDED
from scheduler.placement.planner import Decision, Planner
from scheduler.placement.request_specs import RequestSpec

MOST_SERVERS = 100  # that are planned under the lock
_COST_OF_A_FIT = 4


def is_large(servers: list[Waiting]) -> bool:
    cost = _COST_OF_A_FIT if servers[0].spec.needs.numa else 1
    return cost * len(servers) > MOST_SERVERS


class LargePlan(NamedTuple):
    req_spec: RequestSpec
    members: Counter[str]
    decision: Decision
    fleet: Fleet
    epoch: int
    version: int
    held: dict[int, HostUsage]  # by row, where it takes pins or pages

    @classmethod
    def of(
        cls, planner: Planner, req_spec: RequestSpec, members: Counter[str], decision: Decision
    ) -> "LargePlan":
        """It takes the decision's claims out of the fleet."""
        planner.undo(decision.placed[:])
        fleet = planner.fleet
        held = {p.share.row: fleet.held(p.share.row) for p in decision.placed if p.share.fit}
        return cls(req_spec, members, decision, fleet, fleet.epoch, fleet.version, held)

    def claim(
        self, planner: Planner, req_spec: RequestSpec, members: Counter[str]
    ) -> Decision | None:
        """Its decision, claimed in the fleet. None if something that it rests on has changed."""
        fleet, placed = planner.fleet, self.decision.placed
        if fleet is not self.fleet or fleet.epoch != self.epoch:
            return None
        changed = fleet.changed_since(self.version)
        if changed is None or (req_spec, members) != (self.req_spec, self.members):
            return None
        counts = Counter(placement.share.row for placement in placed)
        if rows := counts.keys() & changed:
            request, scorer = planner.request(req_spec, members), planner.scorer
            room = scorer.room(request, scorer.scores(request), req_spec.count)
            if any(room[row] < counts[row] for row in rows):
                return None
            if any(self.held[row] != fleet.held(row) for row in rows & self.held.keys()):
                return None
        for placement in placed:
            fleet.claim(placement.share)
        hosts = set(self.decision.hosts) if changed and req_spec.shape.amounts.disk_mb else ()
        if any(fleet.pools.is_overdrawn(name, OPEN_ENDED) for name in hosts):
            planner.undo(placed[:])
            return None
        return self.decision
