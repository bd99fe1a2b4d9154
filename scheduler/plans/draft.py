"""The moves of a rebalance so far, and the rules that each further one obeys."""

from collections.abc import Iterable, Sequence

import numpy as np
from msgspec import Struct

from hostler.ledger import claims, server_groups
from hostler.ledger.moves import placed_servers, scheduling
from hostler.ledger.moves.placed_servers import PlacedServer
from hostler.model.allocations import Claim
from hostler.model.leases import LeaseState
from hostler.model.plans import PlannedMove, PlanRequest, Stuck
from hostler.model.server_groups import Group, GroupPolicy
from scheduler.fleet.columns import Ints, Mask
from scheduler.placement.scoring import UNFIT
from scheduler.plans.group_moves import mover_of, stuck
from scheduler.plans.measure import Domains, Loads
from scheduler.plans.what_if import PAGE, Mover, Party, TrialMove, WhatIfFleet


class _Entry(Struct, frozen=True):
    step: TrialMove
    released: list[Claim]
    why: str


class Draft:
    def __init__(self, sketch: WhatIfFleet, aim: PlanRequest) -> None:
        self.sketch, self.budget = sketch, aim.budget
        self.loads, self.domains = Loads(sketch, aim.goal), Domains(sketch)
        self.entries: list[_Entry] = []
        self.cut_short = False
        self._moved: set[str] = set()
        self._left_before = placed_servers.left_in_rebalances(sketch.db, aim.goal)
        self._unsettled: set[str] = set()  # groups with a member that counts on both ends
        # What a reservation's hints say of a server binds it as another server's would.
        reserved = [each for each in sketch.leases.values() if each.state is LeaseState.RESERVED]
        self._followed = {id_: each for each in reserved for id_ in each.spec.hints.same_host}
        last = ""
        while page := server_groups.page(sketch.db, None, 0, PAGE, last):
            sketch.add_groups(page)
            self._unsettled.update(scheduling.in_groups(sketch.db, [group.id for group in page]))
            last = page[-1].id
            sketch.pause()

    def goes_on(self) -> bool:
        if self.budget > 0 and not self.sketch.in_time():
            self.cut_short = True
        return self.budget > 0 and not self.cut_short

    def legs(self) -> tuple[PlannedMove, ...]:
        return tuple(leg for entry in self.entries for leg in entry.step.legs(entry.why))

    def breach(self, group: Group) -> int:
        if group.id in self._unsettled:
            return 0
        return self.domains.breach(group, self.sketch.members[group.id])

    def broken(self, hard: bool) -> list[Group]:
        found = []
        for group in self.sketch.groups.values():
            self.sketch.pause()
            if group.policy.hard is hard and self.breach(group):
                found.append(group)
        return found

    def members_of(self, group: Group) -> list[PlacedServer]:
        """Those that have not moved, smallest first."""
        hosts = sorted(self.sketch.members[group.id])
        self.sketch.read(hosts)
        found = [s for host in hosts for s in self.still_on(host) if s.group_id == group.id]
        return sorted(found, key=lambda server: (server.spec.flavor.memory_mb, server.id))

    def still_on(self, host: str) -> list[PlacedServer]:
        return [server for server in self.sketch.tenants(host) if server.id not in self._moved]

    def mover_of(self, server: PlacedServer) -> Mover | Stuck:
        host = self.sketch.hosts[server.at]
        if not host.up:
            return stuck(server, "Its host is down.")
        if server.group_id in self._unsettled:
            return stuck(server, "A member of its group is moving.", passing=True)
        neighbours = self.sketch.tenants(server.at)
        if followers := sum(server.id in other.spec.hints.same_host for other in neighbours):
            return stuck(server, f"It is named by the same_host hint of {followers} on its host.")
        if lease := self._followed.get(server.id):
            return stuck(server, f"Reservation {lease.name} names it in its same_host hint.")
        return mover_of(server, host)

    def movers(self, servers: Iterable[PlacedServer]) -> list[Mover]:
        return [each for each in map(self.mover_of, servers) if isinstance(each, Mover)]

    def allowed(self, party: Party) -> Mask:
        """The hosts that the filters pass, but for those that a rebalance has moved it off."""
        left = (host for mover in party for host in self._left_before.get(mover.server.id, ()))
        fits: Mask = self.sketch.scores(party) > UNFIT
        return fits & ~self.sketch.fleet.everyone.named(left)

    def soft_gain(self, party: Party) -> Ints:
        """By how much the breach of its soft group would fall, if it went to each host."""
        sketch, group = self.sketch, self.sketch.group_of(party)
        if group is None or group.policy.hard:
            return np.zeros(len(sketch.fleet), np.int64)
        column = sketch.fleet.column_of(sketch.others(party))
        company = sketch.planner.sum_by_domain(column, group.scope)
        more: Ints = company - company[sketch.fleet.rows[party[0].server.at]]
        return more if group.policy is GroupPolicy.SOFT_AFFINITY else -more

    def is_welcome(self, step: TrialMove) -> bool:
        """A server's different_host hint keeps those that it names from joining it, too."""
        if any(self._is_shunned_by_a_booking(claim) for claim in step.claims):
            return False
        arrivals = [
            (mover.server, claim.host)
            for entry in self.entries
            for mover, claim in zip(entry.step.party, entry.step.claims, strict=True)
            if mover.server.spec.hints.different_host
        ]
        return not any(
            claim.server_id in other.spec.hints.different_host
            for claim in step.claims
            for other in (*self.still_on(claim.host), *(s for s, h in arrivals if h == claim.host))
        )

    def add(self, step: TrialMove, why: str) -> float:
        """Returns by how much the cost of the loads fell."""
        held = {c.server_id: c for c in claims.of_servers(self.sketch.db, _ids(step.party))}
        self.entries.append(entry := _Entry(step, [held[id_] for id_ in _ids(step.party)], why))
        self._moved.update(held)
        return self._apply(entry, 1)

    def drop_last(self) -> None:
        entry = self.entries.pop()
        self._moved.difference_update(_ids(entry.step.party))
        self._apply(entry, -1)

    def _is_shunned_by_a_booking(self, claim: Claim) -> bool:
        booked = {p.lease_id for p in self.sketch.calendar.on_host(claim.host) if p.booked}
        hints = (self.sketch.leases[lease_id].spec.hints for lease_id in booked)
        return any(claim.server_id in each.different_host for each in hints)

    def _apply(self, entry: _Entry, sign: int) -> float:
        hosts = sorted({claim.host for claim in (*entry.released, *entry.step.claims)})
        before = self.loads.cost(hosts)
        self.sketch.take(entry.step, sign)
        for mover, claim in zip(entry.step.party, entry.released, strict=True):
            self.sketch.hold(mover.server, claim, -sign)
        self.loads.update(hosts)
        self.budget -= sign * len(entry.released)
        return before - self.loads.cost(hosts)


def _ids(party: Party) -> Sequence[str]:
    return [mover.server.id for mover in party]
