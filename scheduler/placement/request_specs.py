"""Gathers waiting servers into demands: the requests that are settled as a whole."""

from collections.abc import Collection, Iterable, Mapping
from operator import attrgetter

from msgspec import Struct

from hostler.model.allocations import MILLI, Amounts
from hostler.model.server_groups import Group
from hostler.model.servers import Retry, Spec, Waiting
from scheduler.rules import Departure, Shape

Whereabouts = Mapping[str, Collection[str]]  # the hosts where each server holds a claim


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


def hosts_of(server_ids: Collection[str], whereabouts: Whereabouts) -> tuple[str, ...]:
    if not server_ids:
        return ()
    return tuple(host for server_id in server_ids for host in whereabouts.get(server_id, ()))


def demand_of(servers: list[Waiting], group: Group | None, whereabouts: Whereabouts) -> RequestSpec:
    first = servers[0]
    return RequestSpec(
        spec=first.spec,
        project_id=first.project_id,
        count=len(servers),
        min_count=min(first.min_count, len(servers)),
        group=group,
        retry=first.retry,
        same_hosts=hosts_of(first.spec.hints.same_host, whereabouts),
        different_hosts=hosts_of(first.spec.hints.different_host, whereabouts),
    )
