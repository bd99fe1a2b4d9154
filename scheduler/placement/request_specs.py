"""What waiting servers ask for, with the ledger's word on their groups and hinted servers."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from operator import attrgetter

from msgspec import Struct

from hostler.ledger import claims, server_groups
from hostler.ledger import moves as ledger_moves
from hostler.ledger.servers import placements
from hostler.ledger.session import Reader
from hostler.model.allocations import MILLI, Amounts
from hostler.model.moves import MoveStatus
from hostler.model.server_groups import Group, GroupPolicy
from hostler.model.servers import Move, Retry, Spec, Waiting
from scheduler.fleet import Fleet
from scheduler.rules import Departure, Shape

HostsByServer = Mapping[str, Collection[str]]  # the hosts where each server holds a claim


class RequestSpec(Struct, frozen=True, kw_only=True):
    """`count` equal servers, of which at least `min_count` are to be placed, or none."""

    spec: Spec
    project_id: str = ""
    count: int = 1
    min_count: int = 1
    group: Group | None = None
    retry: Retry | None = None
    departure: Departure | None = None
    uncleared: tuple[str, ...] = ()  # as in `Request`
    # Where the servers are that its hints name.
    same_hosts: tuple[str, ...] = ()
    different_hosts: tuple[str, ...] = ()

    @property
    def shape(self) -> Shape:
        spec = self.spec
        amounts, vcpus = spec.flavor.amounts, spec.flavor.vcpus
        if numa := spec.needs.numa:
            vcpus -= numa.pinned_vcpus
            amounts = Amounts(
                amounts.cpu_milli - numa.pinned_vcpus * MILLI,
                amounts.memory_mb if numa.ordinary_memory else 0,
                amounts.disk_mb,
            )
        networks = spec.networks and tuple(dict.fromkeys(spec.networks))
        return Shape(amounts, spec.availability_zone, spec.needs, networks, vcpus)


def gather(waiting: Iterable[Waiting], asked: Collection[str]) -> list[list[Waiting]]:
    """The servers of each demand that was asked about, oldest demand first."""
    together: dict[tuple[str, str | None], list[Waiting]] = {}
    wanted = set()
    for server in sorted(waiting, key=attrgetter("created_at", "launch_index", "id")):
        key = server.reservation_id, server.id if server.retry else None
        together.setdefault(key, []).append(server)
        if server.id in asked:
            wanted.add(key)
    return [some for key, some in together.items() if key in wanted]


def named_by_hints(specs: Iterable[Spec]) -> set[str]:
    return {one for spec in specs for one in (*spec.hints.same_host, *spec.hints.different_host)}


def hosts_of(server_ids: Collection[str], hinted_hosts: HostsByServer) -> tuple[str, ...]:
    if not server_ids:
        return ()
    return tuple(host for server_id in server_ids for host in hinted_hosts.get(server_id, ()))


def req_spec_of(
    servers: list[Waiting], group: Group | None, hinted_hosts: HostsByServer
) -> RequestSpec:
    first = servers[0]
    return RequestSpec(
        spec=first.spec,
        project_id=first.project_id,
        count=len(servers),
        min_count=min(first.min_count, len(servers)),
        group=group,
        retry=first.retry,
        same_hosts=hosts_of(first.spec.hints.same_host, hinted_hosts),
        different_hosts=hosts_of(first.spec.hints.different_host, hinted_hosts),
    )


_NO_MEMBERS: Counter[str] = Counter()


def waiting_requests(db: Reader, asked: Collection[str]) -> list[list[Waiting]]:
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


class AffinityInfo:
    def __init__(
        self, db: Reader, group_ids: Iterable[str | None], specs: Iterable[Spec], built_only: bool
    ) -> None:
        self._built_only = built_only
        self.groups = server_groups.get_many(db, {group_id for group_id in group_ids if group_id})
        self._members = placements.members_by_host(db, self.groups, built_only)
        affine = [id_ for id_, group in self.groups.items() if group.policy is GroupPolicy.AFFINITY]
        self._moves = ledger_moves.in_groups(db, affine)
        self._hinted = named_by_hints(specs)
        self.hinted_hosts: defaultdict[str, list[str]] = defaultdict(list)
        for claim in claims.of_servers(db, self._hinted):
            self.hinted_hosts[claim.server_id].append(claim.host)

    def req_spec_of(self, servers: list[Waiting]) -> RequestSpec:
        return req_spec_of(servers, self.groups.get(servers[0].group_id or ""), self.hinted_hosts)

    def members(self, req_spec: RequestSpec) -> Counter[str]:
        return self._members[req_spec.group.id] if req_spec.group else _NO_MEMBERS

    def unsettled(self, req_spec: RequestSpec, fleet: Fleet) -> list[Move]:
        """The moves that leave it open where the demand's affinity group will be."""
        if req_spec.group is None or req_spec.group.id not in self._moves:
            return []
        domains = fleet.domains(req_spec.group.scope)
        return [
            move
            for move in self._moves[req_spec.group.id]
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

    def note(self, servers: list[Waiting], req_spec: RequestSpec, hosts: Collection[str]) -> None:
        """Let the demands that follow see this one's claims."""
        if req_spec.group and not self._built_only:
            self._members[req_spec.group.id].update(hosts)
        if self._hinted:
            for server, host in zip(servers, hosts, strict=False):
                self.hinted_hosts[server.id].append(host)
