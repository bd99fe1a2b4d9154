"""A private copy of the fleet, from one snapshot, on which moves are tried."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager

from msgspec import Struct
from msgspec.structs import replace

from hostler.ledger import claims, hosts, moves, server_groups
from hostler.ledger.moves import PlacedServer
from hostler.ledger.servers import placements
from hostler.ledger.session import Reader
from hostler.model.allocations import Claim
from hostler.model.decisions import BookingConflict, Refusal
from hostler.model.hosts import Host
from hostler.model.leases import Lease
from hostler.model.moves import MoveKind, MoveRequest
from hostler.model.plans import PlannedMove, Stuck
from hostler.model.server_groups import Group, GroupPolicy
from hostler.model.servers import LIVE_STATES, State
from scheduler.explain.booking_conflicts import ConflictFinder
from scheduler.explain.refusals import OPENING, describe_booking
from scheduler.fleet import Share
from scheduler.fleet.columns import Scores
from scheduler.fleet.timeline import Load, Window
from scheduler.leases.cache import LeaseCache, claim_entries
from scheduler.moves.planning import needed_until, place_together, request_to_move, showing
from scheduler.placement.planner import Decision, Planner
from scheduler.placement.request_specs import RequestSpec, named_by_hints

# How much is read between two pauses. A boot yields several times, and may wait for a page at each.
PAGE = 50  # of hosts or groups
_PAGE_OF_SERVERS = 16  # hosts whose servers are read


class Mover(Struct, frozen=True):
    server: PlacedServer
    wish: MoveRequest


# One server, or the members of an affinity group that move as one.
Unit = tuple[Mover, ...]


class TrialMove(Struct, frozen=True):
    unit: Unit
    claims: tuple[Claim, ...]  # on the destinations

    def legs(self, why: str = "") -> list[PlannedMove]:
        group_id = self.unit[0].server.group_id if len(self.unit) > 1 else None
        return [
            PlannedMove(
                server_id=mover.server.id,
                name=mover.server.name,
                kind=mover.wish.kind,
                source=mover.server.at,
                destination=claim.host,
                unit=group_id,
                why=why,
            )
            for mover, claim in zip(self.unit, self.claims, strict=True)
        ]


class WhatIfFleet:
    """Hosts are read at once, and servers when they are asked for. It is thrown away after use."""

    def __init__(
        self,
        db: Reader,
        now: float,
        planner: Planner,
        pause: Callable[[], None],
        in_time: Callable[[], bool],
        may_preempt: Callable[[Lease], bool],
    ) -> None:
        self.db, self.planner, self.fleet, self.pause = db, planner, planner.fleet, pause
        self.now, self.in_time, self.may_preempt = now, in_time, may_preempt
        everyone: list[Host] = []
        while page := hosts.after_id(db, everyone[-1].id if everyone else 0, PAGE):
            pause()
            everyone += page
            self.fleet.update(page)
            pause()
        cache = LeaseCache(self.fleet, everyone, pause)
        cache.load(db, now)
        self.calendar, self.leases = cache.calendar, cache.leases
        self.hosts = self.calendar.hosts
        if planner.scorer.reads_builds:
            self.fleet.set_builds(placements.builds_by_host(db))
        if planner.scorer.reads_residents:
            for names in self.pages(self.fleet.names):
                self.fleet.set_residents(placements.image_properties_by_host(db, names))
        sharing = defaultdict(list)
        for host in everyone:
            if host.inventory.storage:
                sharing[host.inventory.storage].append(host.name)
        self._sharing = {name: tuple(some) for name, some in sharing.items() if len(some) > 1}
        self.uncleared = moves.uncleared(db)
        self.groups: dict[str, Group] = {}
        self.members: dict[str, Counter[str]] = {}  # by group, and then by host
        self._in_their_pools: set[str] = set()  # servers whose last step leaves their disks alone
        self._servers: dict[str, list[PlacedServer]] = {}
        self._hinted_hosts: dict[str, list[str]] = {}  # of the servers that hints name

    def pages(self, keys: Sequence[str], size: int = PAGE) -> Iterator[Sequence[str]]:
        for start in range(0, len(keys), size):
            self.pause()
            yield keys[start : start + size]

    def read(self, names: Iterable[str]) -> None:
        """The servers of these hosts, with their groups and the servers that their hints name."""
        for page in self.pages(
            [name for name in names if name not in self._servers], _PAGE_OF_SERVERS
        ):
            found = sorted(moves.placed_on_hosts(self.db, page), key=lambda server: server.id)
            self._servers.update((name, []) for name in page)
            for server in found:
                self._servers[server.at].append(server)
            self.pause()
            unknown = {s.group_id for s in found if s.group_id and s.group_id not in self.groups}
            self.add_groups(server_groups.get_many(self.db, unknown).values())
            hinted = {
                i for i in named_by_hints(s.spec for s in found) if i not in self._hinted_hosts
            }
            self._hinted_hosts.update((id_, []) for id_ in hinted)
            for claim in claims.of_servers(self.db, hinted):
                self._hinted_hosts[claim.server_id].append(claim.host)

    def add_groups(self, some: Collection[Group]) -> None:
        self.groups.update((group.id, group) for group in some)
        self.members |= placements.members_by_host(self.db, [group.id for group in some], False)

    def servers_on(self, name: str) -> list[PlacedServer]:
        """As the snapshot has them, wherever they were moved since."""
        if name not in self._servers:
            self.read([name])
        return self._servers[name]

    def group_of(self, unit: Unit) -> Group | None:
        return self.groups.get(unit[0].server.group_id or "")

    def sharing_storage(self, name: str) -> tuple[str, ...]:
        """The hosts that see its guests' disks, itself among them, if any other does."""
        return self._sharing.get(self.hosts[name].inventory.storage or "", ())

    def req_spec(self, mover: Mover) -> RequestSpec:
        server = mover.server
        return request_to_move(
            server,
            mover.wish,
            self.hosts[server.at],
            self.groups.get(server.group_id or ""),
            self._hinted_hosts,
            self.sharing_storage(server.at),
            self.uncleared.get(server.id, ()),
        )

    def others(self, unit: Unit) -> Counter[str]:
        """Where the members are that count for or against it."""
        if (group := self.group_of(unit)) is None:
            return Counter()
        members = self.members[group.id] - Counter(mover.server.at for mover in unit)
        if group.policy is GroupPolicy.AFFINITY and unit[0].wish.kind is MoveKind.EVACUATION:
            return Counter({h: n for h, n in members.items() if not self.hosts[h].forced_down})
        return members

    def scores(self, unit: Unit) -> Scores:
        """For its largest server. Valid until the next change, and to be left as it is."""
        self.pause()
        largest = max(unit, key=lambda mover: mover.server.spec.flavor.memory_mb)
        request = self.planner.request(self.req_spec(largest), self.others(unit))
        with self._during(unit):
            return self.planner.scorer.scores(request)

    def trial_to(self, unit: Unit, row: int) -> TrialMove | None:
        """To a host that `scores` passes. Several go to its host, rack or zone, if they fit."""
        if len(unit) > 1:
            return self._trial(unit, self.decide(unit, {self.fleet.names[row]: 1}))
        with self._during(unit):
            shape = self.req_spec(unit[0]).shape
            share = self.planner.share_of(shape, row, self.fleet.held(row))
        return TrialMove(unit, (self._claim(unit[0], share),)) if share else None

    def best_trial(self, unit: Unit) -> tuple[TrialMove | None, Decision]:
        """What a scheduler would decide now."""
        decision = self.decide(unit, self.others(unit))
        return self._trial(unit, decision), decision

    def decide(self, unit: Unit, members: Mapping[str, int]) -> Decision:
        self.pause()
        with self._during(unit):
            decision = place_together(self.planner, [self.req_spec(one) for one in unit], members)
            self.planner.undo(decision.placed[:])
        return decision

    def booking_in_the_way(self, unit: Unit) -> BookingConflict | None:
        """For its largest server, if there is time to look."""
        if not self.fleet.booked or not self.in_time():
            return None
        self.pause()
        largest = max(unit, key=lambda mover: mover.server.spec.flavor.memory_mb)
        finder = ConflictFinder(self.db, self.planner, self.calendar, self._window(unit))
        return finder.find(self.req_spec(largest), self.others(unit), self.in_time)

    def take(self, trial: TrialMove, sign: int = 1) -> None:
        """Claim its destinations, and count its servers there alone. A sign of -1 undoes that."""
        for mover, claim in zip(trial.unit, trial.claims, strict=True):
            server = mover.server
            if claim.host in self.sharing_storage(server.at):
                self._in_their_pools.add(server.id)
            else:
                self._in_their_pools.discard(server.id)
            self.hold(server, claim, sign)
            left, entered = (server.at, claim.host)[::sign]
            if (members := self.members.get(server.group_id or "")) is not None:
                members[entered] += 1
                members[left] -= 1
                if not members[left]:
                    del members[left]
            if (places := self._hinted_hosts.get(server.id)) is not None:
                places[:] = [entered if host == left else host for host in places]

    def hold(self, server: PlacedServer, claim: Claim, sign: int) -> None:
        if server.id in self._in_their_pools:
            self.calendar.share_disk(claim, sign)
        host, calendar = self.hosts[claim.host], self.calendar
        used, held = Load(host.used, host.held).plus(claim, sign)
        self.hosts[host.name] = replace(host, used=used, held=held, claims=host.claims + sign)
        if lease := self.leases.get(server.lease_id or ""):
            entries = [e for e in calendar.of_lease(lease.id) if e.booked or e.claim != claim]
            calendar.put(lease.id, entries + claim_entries(lease, [claim] if sign > 0 else []))
        if self.planner.scorer.reads_residents:
            properties = tuple(server.spec.image.properties.items())
            self.fleet.residents.add(self.fleet.rows[host.name], properties, sign)
        calendar.show([host.name])

    @contextmanager
    def without(self, names: Collection[str], lost: bool = True) -> Iterator[None]:
        """As if these hosts were forced down, or else disabled. The caller undoes its steps."""
        change = {"forced_down" if lost else "disabled": True}
        former = {name: self.hosts[name] for name in names}
        self.hosts.update((name, replace(host, **change)) for name, host in former.items())
        self.calendar.show(names)
        yield
        self.hosts.update(former)
        self.calendar.show(names)

    def _during(self, unit: Unit) -> AbstractContextManager[None]:
        return showing(self.calendar, self._window(unit))

    def _window(self, unit: Unit) -> Window:
        end = max(needed_until(self.calendar, one.server.lease_id, self.now) for one in unit)
        return Window(self.now, end, at_once=True)

    def _trial(self, unit: Unit, decision: Decision) -> TrialMove | None:
        if not decision.placed:
            return None
        pairs = zip(unit, decision.placed, strict=True)
        return TrialMove(unit, tuple(self._claim(mover, each.share) for mover, each in pairs))

    def _claim(self, mover: Mover, share: Share) -> Claim:
        host = self.fleet.names[share.row]
        return Claim(mover.server.id, host, share.amounts, share.fit, share.resources)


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
    return Mover(server, _LIVE if server.state in LIVE_STATES else _COLD)


def units_of(what_if: WhatIfFleet, movers: Iterable[Mover]) -> list[Unit]:
    found: dict[str, list[Mover]] = {}
    for mover in movers:
        group = what_if.groups.get(mover.server.group_id or "")
        key = group.id if group and group.policy is GroupPolicy.AFFINITY else mover.server.id
        found.setdefault(key, []).append(mover)
    return [tuple(some) for some in found.values()]


def stuck(server: PlacedServer, reason: str, passing: bool = False) -> Stuck:
    return Stuck(server_id=server.id, name=server.name, reason=reason, passing=passing)


def refused(unit: Unit, refusal: Refusal | None) -> list[Stuck]:
    assert refusal is not None
    reason = refusal.message.removeprefix(OPENING).strip()
    if len(unit) > 1:
        flavors = [mover.server.spec.flavor for mover in unit]
        vcpus, memory = sum(f.vcpus for f in flavors), sum(f.memory_mb for f in flavors)
        reason = (
            f"Its affinity group moves as one: {len(unit)} servers, with {vcpus} vCPUs and "
            f"{memory} MiB. For one of them: {reason}"
        )
    return [
        Stuck(server_id=mover.server.id, name=mover.server.name, reason=reason, refusal=refusal)
        for mover in unit
    ]


def with_bookings(
    what_if: WhatIfFleet, units: Iterable[Unit], stranded: list[Stuck]
) -> list[Stuck]:
    """A reason names the booking that keeps its server out, if one does."""
    ids = {each.server_id for each in stranded}
    said: dict[str, str] = {}
    for unit in units:
        if ids.isdisjoint(mover.server.id for mover in unit):
            continue
        if booking := what_if.booking_in_the_way(unit):
            said |= {mover.server.id: f" {describe_booking(booking)}" for mover in unit}
    return [replace(each, reason=each.reason + said.get(each.server_id, "")) for each in stranded]
