"""Gathers waiting servers into demands: the requests that are settled as a whole."""

from collections.abc import Collection, Iterable

from msgspec import Struct

from hostler.model.groups import Group
from hostler.model.servers import Retry, Server
from scheduler.rules import Shape


class Demand(Struct, frozen=True):
    """`count` equal servers, of which at least `min_count` are to be placed, or none."""

    shape: Shape
    count: int = 1
    min_count: int = 1
    group: Group | None = None
    retry: Retry | None = None


def gather(waiting: Iterable[Server], asked: Collection[str]) -> list[list[Server]]:
    """The servers of each demand that was asked about, oldest demand first."""
    together: dict[tuple[str, str | None], list[Server]] = {}
    for server in sorted(waiting, key=lambda one: (one.created_at, one.launch_index, one.id)):
        alone = server.id if server.retry else None
        together.setdefault((server.reservation_id, alone), []).append(server)
    return [some for some in together.values() if any(server.id in asked for server in some)]


def demand_of(servers: list[Server], group: Group | None) -> Demand:
    first = servers[0]
    shape = Shape(first.spec.flavor.amounts, first.spec.availability_zone)
    return Demand(shape, len(servers), min(first.min_count, len(servers)), group, first.retry)
