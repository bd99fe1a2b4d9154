"""The demands of one transaction, with the ledger's word on their groups and hinted servers."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

from hostler.ledger import claims, server_groups
from hostler.ledger.moves import scheduling
from hostler.ledger.servers import placements
from hostler.ledger.session import Reader
from hostler.model.moves import MoveStatus
from hostler.model.server_groups import GroupPolicy
from hostler.model.servers import Move, Spec, Waiting
from scheduler.fleet import Fleet
from scheduler.placement.decisions import Decision
from scheduler.placement.request_specs import RequestSpec, demand_of, gather, named_by_hints

_NO_MEMBERS: Counter[str] = Counter()


def waiting_demands(db: Reader, asked: Collection[str]) -> list[list[Waiting]]:
    """A server that a hint names is older, and is decided first even if nobody asked about it."""
    wanted, fresh = set(asked), set(asked)
    found: dict[str, Waiting] = {}
    while fresh:
        servers = placements.waiting(db, fresh)
        found |= {server.id: server for server in servers}
        fresh = named_by_hints(server.spec for server in servers) - wanted
        wanted |= fresh
    return gather(found.values(), wanted)


def end_by_themselves(moves: Iterable[Move]) -> bool:
    """Those in flight do, and are worth waiting for. One that awaits its owner may not for days."""
    return all(move.status is not MoveStatus.FINISHED for move in moves)


class Surroundings:
    def __init__(
        self, db: Reader, group_ids: Iterable[str | None], specs: Iterable[Spec], built_only: bool
    ) -> None:
        self._built_only = built_only
        self.groups = server_groups.get_many(db, {group_id for group_id in group_ids if group_id})
        self._members = placements.members_by_host(db, self.groups, built_only)
        affine = [id_ for id_, group in self.groups.items() if group.policy is GroupPolicy.AFFINITY]
        self._moves = scheduling.in_groups(db, affine)
        self._hinted = named_by_hints(specs)
        self.whereabouts: defaultdict[str, list[str]] = defaultdict(list)
        for claim in claims.of_servers(db, self._hinted):
            self.whereabouts[claim.server_id].append(claim.host)

    def demand_of(self, servers: list[Waiting]) -> RequestSpec:
        return demand_of(servers, self.groups.get(servers[0].group_id or ""), self.whereabouts)

    def members(self, demand: RequestSpec) -> Counter[str]:
        return self._members[demand.group.id] if demand.group else _NO_MEMBERS

    def unsettled(self, demand: RequestSpec, fleet: Fleet) -> list[Move]:
        """The moves that leave it open where the demand's affinity group will be."""
        if demand.group is None or demand.group.id not in self._moves:
            return []
        domains = fleet.domains(demand.group.scope)
        return [
            move
            for move in self._moves[demand.group.id]
            if move.destination
            and len(
                {
                    domains[fleet.rows[host]]
                    for host in (move.source, move.destination)
                    if host in fleet.rows
                }
            )
            > 1
        ]

    def note(self, servers: list[Waiting], demand: RequestSpec, decision: Decision) -> None:
        """Let the demands that follow see this one's claims."""
        if demand.group and not self._built_only:
            self._members[demand.group.id].update(decision.hosts)
        if self._hinted:
            for server, host in zip(servers, decision.hosts, strict=False):
                self.whereabouts[server.id].append(host)
