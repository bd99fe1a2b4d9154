"""What several of the built-in filters have in common."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import ClassVar, Generic, TypeVar

import numpy as np
from msgspec.structs import astuple
from oslo_config.cfg import ConfigOpts

from hostler.model.aggregates import lowest
from hostler.model.allocations import Allocation
from scheduler.fleet.columns import Facet
from scheduler.fleet.timeline import Load
from scheduler.rules import Filter, Hosts, Ints, Mask, Outlook, Reason, Request, Scores

V = TypeVar("V")

_NO_LIMIT = 2**31


class LimitFilter(Filter):
    """The option of [filter_scheduler] sets the limit, unless an aggregate key of its name does."""

    shape_only = True
    key: ClassVar[str]
    code: ClassVar[str]
    what: ClassVar[str]

    def __init__(self, conf: ConfigOpts) -> None:
        limit: int | None = conf.filter_scheduler[self.key]
        self._usual = _NO_LIMIT if limit is None else limit

    @abstractmethod
    def counts(self, hosts: Hosts) -> Ints:
        """Each claim adds one."""

    def in_use(self, fleet: Hosts) -> bool:
        return self._usual != _NO_LIMIT or self.key in fleet.label_keys()

    def passes(self, hosts: Hosts, request: Request) -> Mask:
        return self.room(hosts, request) > 0

    def room(self, hosts: Hosts, request: Request) -> Ints:
        return self._limits(hosts) - self.counts(hosts)

    def shortfall(self, hosts: Hosts, request: Request) -> Ints:
        return np.where(self._limits(hosts) > 0, -self.room(hosts, request), _NO_LIMIT)

    def reasons(self, host: Hosts, request: Request) -> list[Reason]:
        """The need is the count with this server, and the supply is the limit."""
        need, limit = int(self.counts(host)[0]) + 1, int(self._limits(host)[0])
        wants = f"a host below its limit of {self.what}"
        if limit == 0:
            return [Reason(self.code, need, limit, Outlook.NEVER, wants, "allows none")]
        return [Reason(self.code, need, limit, Outlook.NOT_NOW, wants, "has reached it")]

    def _limits(self, hosts: Hosts) -> Ints:
        limits = hosts.labels().number(lambda labels: lowest(labels, self.key, self._usual))
        return limits.clip(0, _NO_LIMIT).astype(np.int64)


class ResourceFilter(Filter):
    """A server must fit in what is free, and may never ask for more than a host's total."""

    shape_only = True
    resource: ClassVar[int]
    code: ClassVar[str]
    of_what: ClassVar[str] = ""  # for a unit that does not say what it counts

    def in_units(self, amount: int) -> int | float:
        return amount

    def spell(self, amount: int) -> str:
        return f"{amount} MiB"

    def aside(self, host: Hosts) -> str:
        """What the host has of this resource that the server may not use."""
        return ""

    def applies(self, request: Request) -> bool:
        return self._need(request) > 0

    def passes(self, hosts: Hosts, request: Request) -> Mask:
        return self._supply(hosts) >= self._need(request)

    def room(self, hosts: Hosts, request: Request) -> Ints:
        return hosts.free(self.resource) // self._need(request)

    def shortfall(self, hosts: Hosts, request: Request) -> Scores:
        # A host that is only full is nearer than any that is too small.
        need, size = self._need(request), self._size(hosts)
        return np.where(size >= need, 1 - self._supply(hosts) / need, 3 - size / need)

    def reasons(self, host: Hosts, request: Request) -> list[Reason]:
        need, size = self._need(request), int(self._size(host)[0])
        if need > size:
            return [self._too_small(host, need, size)]
        supply = int(self._supply(host)[0])
        has = f"has {self.spell(supply)} free"
        if booked := host.booked(0, self.resource):
            has += f" beside {self.spell(booked)} booked for leases"
        return [self._reason(host, "full", need, supply, Outlook.NOT_NOW, has)]

    def _too_small(self, host: Hosts, need: int, size: int) -> Reason:
        has = f"offers {self.spell(size)} when empty"
        return self._reason(host, "too-small", need, size, Outlook.NEVER, has)

    def _reason(
        self, host: Hosts, code: str, need: int, supply: int, outlook: Outlook, has: str
    ) -> Reason:
        figures = self.in_units(need), self.in_units(supply)
        wants = self.spell(need) + self.of_what
        return Reason(f"{self.code}-{code}", *figures, outlook, wants, has + self.aside(host))

    def _need(self, request: Request) -> int:
        need: int = astuple(request.shape.amounts)[self.resource]
        return need

    def _supply(self, hosts: Hosts) -> Ints:
        supply: Ints = np.minimum(hosts.free(self.resource), hosts.total(self.resource))
        return supply

    def _size(self, hosts: Hosts) -> Ints:
        size: Ints = np.minimum(hosts.capacity(self.resource), hosts.total(self.resource))
        return size


class AllocatingFilter(Filter):
    """It also chooses which of a host's things a server gets, such as the very CPUs."""

    @abstractmethod
    def allocate(
        self, host: Hosts, request: Request, so_far: Allocation, planned: Load
    ) -> Allocation | None:
        """`so_far` with its own part filled in, or None if a view of one host has no room.

        `planned` has all that the host holds, and any amounts that its columns do not show.
        """


class FacetFilter(Filter, Generic[V]):
    """It judges a value that many hosts have in common. A host passes if nothing is unmet."""

    shape_only = True

    @abstractmethod
    def facet(self, hosts: Hosts) -> Facet[V]: ...

    @abstractmethod
    def unmet(self, value: V, request: Request, /) -> Iterator[Reason]: ...

    def passes(self, hosts: Hosts, request: Request) -> Mask:
        return self.facet(hosts).test(lambda value: not any(self.unmet(value, request)))

    def shortfall(self, hosts: Hosts, request: Request) -> Scores | Ints:
        return self.facet(hosts).number(lambda value: len(list(self.unmet(value, request))))

    def reasons(self, host: Hosts, request: Request) -> list[Reason]:
        return list(self.unmet(self.facet(host)[0], request))
