"""What servers ask for, with the ledger's word on their groups and on the servers they name."""

from collections import Counter
from collections.abc import Collection, Iterable
from operator import attrgetter
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from hostler.ledger import claims, moves, server_groups
from hostler.ledger import servers as server_rows
from hostler.ledger.moves import PlacedServer
from hostler.ledger.servers import placements
from hostler.ledger.session import Reader
from hostler.model.allocations import MILLI, Amounts
from hostler.model.decisions import DryRunRequest
from hostler.model.leases import Lease
from hostler.model.moves import MoveStatus
from hostler.model.server_groups import Group, GroupPolicy
from hostler.model.servers import Move, Retry, Server, Spec, Waiting
from scheduler.fleet import Fleet
from scheduler.grouping import group_by
from scheduler.rules import Departure, Hardware, Shape

Owner = Waiting | Server | PlacedServer | Lease | DryRunRequest  # each has a project and a group

NO_MEMBERS: Counter[str] = Counter()
_ID = attrgetter("id")


class RequestSpec(Struct, frozen=True, kw_only=True):
    """`count` equal servers, of which at least `min_count` are to be placed, or none."""

    spec: Spec
    project_id: str = ""
    count: int = 1
    min_count: int = 1
    group: Group | None = None
    members: Counter[str] = field(default_factory=lambda: NO_MEMBERS)  # its group's, by host
    retry: Retry | None = None
    departure: Departure | None = None
    uncleared: tuple[str, ...] = ()  # as in `Request`
    hardware: Hardware | None = None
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

    def exactly(self, count: int) -> "RequestSpec":
        return replace(self, count=count, min_count=count)

    def with_hints(self, **changes: Any) -> "RequestSpec":
        return replace(self, spec=replace(self.spec, hints=replace(self.spec.hints, **changes)))


class AffinityInfo:
    """Groups, their members, and the hosts of the servers that hints name. Each is read once."""

    def __init__(self, db: Reader, built_only: bool) -> None:
        self._db, self._built_only = db, built_only
        self.groups: dict[str, Group] = {}
        self.members: dict[str, Counter[str]] = {}  # by group, and then by host
        self.hosts: dict[str, list[str]] = {}  # by server
        self._moves: dict[str, list[Move]] = {}  # by affinity group

    def read(self, group_ids: Iterable[str | None], specs: Iterable[Spec]) -> None:
        if unknown := {id_ for id_ in group_ids if id_ and id_ not in self.groups}:
            self.add_groups(server_groups.get_many(self._db, unknown).values())
        if hinted := [id_ for id_ in named_by_hints(specs) if id_ not in self.hosts]:
            self.hosts |= {id_: [] for id_ in hinted}
            for claim in claims.of_servers(self._db, hinted):
                self.hosts[claim.server_id].append(claim.host)

    def add_groups(self, some: Collection[Group]) -> None:
        self.groups |= {group.id: group for group in some}
        self.members |= placements.members_by_host(self._db, [g.id for g in some], self._built_only)
        affine = [group.id for group in some if group.policy is GroupPolicy.AFFINITY]
        self._moves |= moves.in_groups(self._db, affine)

    def req_spec(self, owner: Owner, spec: Spec, **fields: Any) -> RequestSpec:
        group_id, same, different = owner.group_id, spec.hints.same_host, spec.hints.different_host
        if group_id or same or different:
            self.read([group_id], [spec])
            fields["same_hosts"], fields["different_hosts"] = map(self._hosts_of, (same, different))
        if group := self.groups.get(group_id or ""):
            fields |= {"group": group, "members": self.members[group.id]}
        return RequestSpec(spec=spec, project_id=owner.project_id, **fields)

    def req_spec_of(self, servers: list[Waiting]) -> RequestSpec:
        first, count = servers[0], len(servers)
        least = min(first.min_count, count)
        asked = self.req_spec(first, first.spec, count=count, min_count=least, retry=first.retry)
        return self._with_its_past(asked, first.id) if first.retry else asked

    def _with_its_past(self, req_spec: RequestSpec, server_id: str) -> RequestSpec:
        """A server that is being unshelved has had a guest, and a host may still have that."""
        server = server_rows.get_many(self._db, [server_id]).get(server_id)
        if server is None or (shelf := server.shelf) is None:
            return req_spec
        return replace(
            req_spec,
            uncleared=moves.uncleared(self._db, [server_id]).get(server_id, ()),
            hardware=Hardware(shelf.architecture, shelf.hypervisor_type, server.machine),
        )

    def unsettled(self, req_spec: RequestSpec, fleet: Fleet) -> list[Move]:
        """The moves that leave it open where the request's affinity group will be."""
        if req_spec.group is None or req_spec.group.id not in self._moves:
            return []
        domains, rows = fleet.domains(req_spec.group.scope), fleet.rows
        return [
            move
            for move in self._moves[req_spec.group.id]
            if move.source in rows and move.destination in rows
            if domains[rows[move.source]] != domains[rows[move.destination or ""]]
        ]

    def note(self, servers: list[Waiting], hosts: Collection[str]) -> None:
        """Let the requests that follow see these claims."""
        if (group_id := servers[0].group_id) in self.members and not self._built_only:
            self.members[group_id or ""].update(hosts)
        for server, host in zip(servers, hosts, strict=False):
            if server.id in self.hosts:
                self.hosts[server.id].append(host)

    def _hosts_of(self, server_ids: Iterable[str]) -> tuple[str, ...]:
        return tuple(host for server_id in server_ids for host in self.hosts[server_id])


def waiting_requests(db: Reader, asked: Collection[str]) -> list[list[Waiting]]:
    """The servers of each request that was asked about, oldest request first.

    A server that a hint names is older, and is decided first even if nobody asked about it.
    """
    wanted, fresh = set(asked), set(asked)
    found: dict[str, Waiting] = {}
    while fresh:
        servers = placements.waiting(db, fresh)
        found |= {server.id: server for server in servers}
        fresh = named_by_hints(server.spec for server in servers) - wanted
        wanted |= fresh
    ordered = sorted(found.values(), key=attrgetter("created_at", "launch_index", "id"))
    requests = group_by(ordered, request_of).values()
    return [some for some in requests if not wanted.isdisjoint(map(_ID, some))]


def request_of(server: Waiting) -> str:
    """The servers of one create are decided together, but one that is tried again stands alone."""
    return server.id if server.retry else server.reservation_id


def named_by_hints(specs: Iterable[Spec]) -> set[str]:
    return {one for spec in specs for one in (*spec.hints.same_host, *spec.hints.different_host)}


def end_by_themselves(moves: Iterable[Move]) -> bool:
    """Those in flight do, and are worth waiting for. One that awaits its owner may not for days."""
    return all(move.status is not MoveStatus.FINISHED for move in moves)


def ids_of(servers: Iterable[Waiting | Server]) -> list[str]:
    return list(map(_ID, servers))
