"""Claims a destination for each server that waits for one, as a boot claims its host."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import astuple, replace

from hostler.ledger import claims
from hostler.ledger import moves as ledger_moves
from hostler.ledger.servers import events, explanations, state_changes
from hostler.ledger.session import Reader, Transaction
from hostler.model.allocations import Amounts, Claim
from hostler.model.decisions import Explanation, Occasion, Refusal
from hostler.model.hosts import Host
from hostler.model.moves import MoveKind, MoveStatus
from hostler.model.server_groups import GroupPolicy
from hostler.model.servers import Fault, Move, Server
from scheduler import metrics
from scheduler.explain.booking_conflicts import ConflictFinder
from scheduler.explain.refusals import Diagnosis
from scheduler.explain.suggestions import diagnose
from scheduler.fleet import Share
from scheduler.fleet.cache import FleetCache
from scheduler.fleet.timeline import Window
from scheduler.leases.cache import LeaseCache, claim_entries
from scheduler.moves.planning import (
    needed_until,
    place_together,
    request_to_move,
    showing,
    storage_peers,
)
from scheduler.placement.planner import Decision, Placement, Planner
from scheduler.placement.request_specs import AffinityInfo, RequestSpec
from scheduler.placement.watchdog import Trial


def _assign(
    tx: Transaction,
    placed: Sequence[tuple[Server, Placement]],
    former: Mapping[str, Claim],
    hosts: Mapping[str, Host],
) -> list[Claim]:
    """Returns what each destination holds that it did not. Each table is written once."""
    added, grown, taken, preparing, explained = [], [], [], [], {}
    for server, placement in placed:
        old, share = former[server.id], placement.share
        claim = Claim(server.id, placement.host, share.amounts, share.fit, share.resources)
        if claim.host == old.host:
            sizes = list(zip(astuple(claim.amounts), astuple(old.amounts), strict=True))
            grown.append(replace(claim, amounts=Amounts(*map(max, sizes))))
            taken.append(replace(claim, amounts=Amounts(*(max(0, a - b) for a, b in sizes))))
        else:
            added.append(claim)
            taken.append(claim)
        storage = hosts[claim.host].inventory.storage
        shares_storage = bool(storage and storage == hosts[old.host].inventory.storage)
        preparing.append((server, _preparing(server, old, claim, shares_storage, tx.now)))
        assert server.move is not None
        occasion = Occasion.of(server.move)
        explained[server.id] = Explanation(at=tx.now, ranking=placement.ranking, move=occasion)
    if grown:
        claims.exchange(tx, grown)
    if added:
        claims.add(tx, added)
    state_changes.prepare_moves(tx, preparing)
    explanations.store(tx, explained, explained)
    return taken


def _preparing(
    server: Server, former: Claim, claim: Claim, shares_storage: bool, now: float
) -> Move:
    assert server.move is not None
    return replace(
        server.move,
        status=MoveStatus.PREPARING,
        destination=claim.host,
        addressee=claim.host,
        former_claim=former,
        claim=claim,
        shared=claim.host == former.host or shares_storage,
        updated_at=now,
    )


def refuse_moves(tx: Transaction, unit: list[Server], refusal: Refusal) -> None:
    """The servers stay as and where they were."""
    fault = Fault(message=refusal.message, detail=refusal.detail, at=tx.now)
    explained = {
        server.id: Explanation(at=tx.now, refusal=refusal, move=Occasion.of(server.move))
        for server in unit
        if server.move
    }
    state_changes.drop_moves(tx, unit, MoveStatus.ERROR, fault)
    failures = (server.task_event(tx.now, fault.message, fault.detail) for server in unit)
    events.add(tx, [replace(failure, host=None) for failure in failures])  # no host was asked
    explanations.store(tx, explained, explained)


LOG = logging.getLogger(__name__)

InTime = Callable[[], bool]

_KEPT_IN_A_RESIZE = (
    *("root_gb", "duration"),
    *("same_host", "different_host", "availability_zone", "group"),
)


class _SetAside(NamedTuple):
    server: Server
    req_spec: RequestSpec
    members: Counter[str]


class MovePlacer:
    def __init__(self, fleet_cache: FleetCache, built_only: bool, may_stay: bool) -> None:
        self._fleet_cache, self._built_only, self._may_stay = fleet_cache, built_only, may_stay

    def place(
        self, ids: Collection[str], planning: Callable[[], InTime], diagnosing: Callable[[], InTime]
    ) -> set[str]:
        """Returns those that were put off. As with a boot, a refusal takes two rounds."""
        deferred, set_aside = self._round(ids, planning(), None)
        if not set_aside:
            return deferred
        diagnosis = {}
        with self._fleet_cache.lease_trial() as (db, now, planner, cache):
            planner.vacant()
            calendar, in_time = cache.calendar, diagnosing()
            for server, req_spec, members in set_aside:
                window = Window(now, needed_until(calendar, server.lease_id, now), at_once=True)
                finder = ConflictFinder(db, planner, calendar, window)
                booking = finder.find(req_spec, members, in_time) if in_time() else None
                with showing(calendar, window):
                    diagnosis[server.id] = diagnose(
                        planner, req_spec, members, in_time, _changeable(server), booking
                    )
        return deferred | self._round(diagnosis, planning(), diagnosis)[0]

    def trials(self, by_key: Mapping[int, Server]) -> list[Trial]:
        """What each of these would ask of the rules."""
        found = []
        with self._fleet_cache.lease_trial() as (db, _now, _planner, cache):
            for key, server in by_key.items():
                assert server.move is not None
                affinity = AffinityInfo(
                    db, [server.group_id], [server.move.wanted], self._built_only
                )
                req_spec = _req_spec(cache, affinity, server, ())
                members = _other_members(db, cache, affinity, req_spec, [server])
                found.append(Trial(key, req_spec, members))
        return found

    def _round(
        self, ids: Collection[str], in_time: InTime, diagnosis: Mapping[str, Diagnosis] | None
    ) -> tuple[set[str], list[_SetAside]]:
        deferred: set[str] = set()
        set_aside = []
        with self._fleet_cache.lease_transaction() as (tx, planner, cache):
            for number, unit in enumerate(_units(ledger_moves.waiting(tx, ids))):
                if number and not in_time():
                    deferred.update(server.id for server in unit)
                elif undiagnosed := self._settle(tx, planner, cache, unit, diagnosis):
                    set_aside.append(undiagnosed)
        return deferred, set_aside

    def _settle(
        self,
        tx: Transaction,
        planner: Planner,
        cache: LeaseCache,
        unit: list[Server],
        diagnosis: Mapping[str, Diagnosis] | None,
    ) -> _SetAside | None:
        """Advice is about one server, so a larger unit is refused without."""
        first, calendar = unit[0], cache.calendar
        moves = [server.move for server in unit if server.move]
        affinity = AffinityInfo(tx, [first.group_id], [m.wanted for m in moves], self._built_only)
        former = {claim.server_id: claim for claim in claims.of_servers(tx, [s.id for s in unit])}
        uncleared = ledger_moves.uncleared(tx, list(former))
        req_specs = [_req_spec(cache, affinity, each, uncleared.get(each.id, ())) for each in unit]
        members = _other_members(tx, cache, affinity, req_specs[0], unit)
        end = max(needed_until(calendar, server.lease_id, tx.now) for server in unit)
        window = Window(tx.now, end, at_once=True)
        own = None
        if self._may_stay and _could_stay(cache, req_specs[0], first, former[first.id], window):
            assert req_specs[0].departure is not None
            req_specs[0] = replace(
                req_specs[0], departure=replace(req_specs[0].departure, may_stay=True)
            )
            row = planner.fleet.rows[moves[0].source]
            own = Share(row, former[first.id].amounts, shares_disk=True)
        with showing(calendar, window):
            if own:
                planner.fleet.claim(own, -1)
            preferred = [move.wish.preferred_host for move in moves]
            given = (diagnosis or {}).get(first.id, Diagnosis())
            decision = place_together(planner, req_specs, members, preferred, given)
            planner.undo(decision.placed[:])
            if own:
                planner.fleet.claim(own)
        if decision.refusal and diagnosis is None and len(unit) == 1:
            return _SetAside(first, req_specs[0], members)
        _log(unit, decision)
        metrics.count(unit, decision)
        if decision.refusal:
            refuse_moves(tx, unit, decision.refusal)
            return None
        placed = list(zip(unit, decision.placed, strict=True))
        taken = _assign(tx, placed, former, calendar.hosts)
        leased = defaultdict(list)
        for (server, placement), claim in zip(placed, taken, strict=True):
            if placement.share.shares_disk:
                calendar.share_disk(claim)
            if server.lease_id in cache.leases:
                leased[server.lease_id].append(claim)
        calendar.take(taken)
        tx.touch_leases(leased)
        for lease_id, some in leased.items():
            more = claim_entries(cache.leases[lease_id], some)
            calendar.change(lease_id, calendar.of_lease(lease_id) + more)
        return None


def _changeable(server: Server) -> Callable[[str], bool]:
    """Whether whoever asked for its move could take a suggestion about a setting."""
    if server.move and server.move.wish.kind is MoveKind.RESIZE:
        return lambda setting: setting not in _KEPT_IN_A_RESIZE
    return lambda setting: setting == "host"


def _units(waiting: list[Server]) -> list[list[Server]]:
    units: dict[str, list[Server]] = {}
    for server in sorted(waiting, key=lambda server: (server.task_started_at, server.id)):
        assert server.move is not None
        units.setdefault(server.move.wish.unit or server.id, []).append(server)
    return list(units.values())


def _req_spec(
    cache: LeaseCache, affinity: AffinityInfo, server: Server, uncleared: tuple[str, ...]
) -> RequestSpec:
    move, hosts = server.move, cache.calendar.hosts
    assert move is not None
    source, evacuates = hosts[move.source], move.wish.kind is MoveKind.EVACUATION
    req_spec = request_to_move(
        server,
        move.wish,
        source,
        affinity.groups.get(server.group_id or ""),
        affinity.hinted_hosts,
        storage_peers(source, hosts.values()) if evacuates or move.wish.shared_only else (),
        uncleared,
        move.wanted,
    )
    return replace(req_spec, retry=move.retry)


def _other_members(
    db: Reader, cache: LeaseCache, affinity: AffinityInfo, req_spec: RequestSpec, unit: list[Server]
) -> Counter[str]:
    """Those of its unit count only where they are going, and no lost host binds an evacuee."""
    move = unit[0].move
    assert move is not None
    if req_spec.group is None:
        return Counter()
    siblings = ledger_moves.open_in_unit(db, move.wish.unit) if move.wish.unit else [move]
    members = affinity.members(req_spec) - Counter(each.source for each in siblings)
    if req_spec.group.policy is GroupPolicy.AFFINITY and move.wish.kind is MoveKind.EVACUATION:
        hosts = cache.calendar.hosts
        return Counter(
            {h: n for h, n in members.items() if h in hosts and not hosts[h].forced_down}
        )
    return members


def _could_stay(
    cache: LeaseCache, req_spec: RequestSpec, server: Server, former: Claim, window: Window
) -> bool:
    """One claim cannot hold two sets of pins, pages or custom resources."""
    assert server.move is not None
    needs = req_spec.spec.needs
    if server.move.wish.kind is not MoveKind.RESIZE:
        return False
    if former.fit or former.resources or needs.numa or needs.resources:
        return False
    sizes = zip(astuple(req_spec.shape.amounts), astuple(former.amounts), strict=True)
    growth = replace(former, amounts=Amounts(*(max(0, new - old) for new, old in sizes)))
    return cache.calendar.first_clash([growth], window) is None


def _log(unit: list[Server], decision: Decision) -> None:
    request_id = unit[0].request_id
    for server, host in zip(unit, decision.hosts, strict=False):
        LOG.info(
            "[%s] Server %s is to move from %s to %s", request_id, server.id, server.host, host
        )
    if refusal := decision.refusal:
        LOG.info(
            "[%s] Refused to move server %s: %s %s",
            *(request_id, unit[0].id, refusal.message, refusal.detail),
        )
