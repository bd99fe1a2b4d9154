"""What the filters of CPU, memory and disk have in common."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from hostler.model.decisions import Outlook, Reason
from scheduler.fleet import Hosts, Ints, Mask
from scheduler.rules import Filter, Request, hosts_left


class ResourceFilter(Filter):
    """A server must fit in what is free, and may never ask for more than a host's total."""

    shape_only = True
    resource: ClassVar[int]
    code: ClassVar[str]
    of_what: ClassVar[str] = ""  # for a unit that does not say what it counts

    @abstractmethod
    def need(self, request: Request) -> int: ...

    def spell(self, amount: int) -> str:
        return f"{amount} MiB"

    def applies(self, request: Request) -> bool:
        return self.need(request) > 0

    def passes(self, hosts: Hosts, request: Request) -> Mask:
        return self._supply(hosts) >= self.need(request)

    def room(self, hosts: Hosts, request: Request) -> Ints:
        return hosts.free(self.resource) // self.need(request)

    def nearest(self, hosts: Hosts, request: Request) -> int:
        # A host that is only full comes first, so that "never" is true of all of them.
        size = self._size(hosts)
        big_enough = size >= self.need(request)
        supply = np.where(big_enough, self._supply(hosts), -1) if big_enough.any() else size
        return int(supply.argmax())

    def reason(self, host: Hosts, request: Request) -> Reason:
        need, size = self.need(request), int(self._size(host)[0])
        if need > size:
            return Reason(f"{self.code}-too-small", need, size, Outlook.NEVER)
        return Reason(f"{self.code}-full", need, int(self._supply(host)[0]), Outlook.NOT_NOW)

    def sentence(self, reason: Reason, count: int) -> str:
        need, supply = self.spell(int(reason.need)) + self.of_what, self.spell(int(reason.supply))
        if reason.outlook is Outlook.NEVER:
            return f"It needs {need}, and {hosts_left(count)} offers at most {supply} when empty."
        which = hosts_left(1) if count == 1 else f"the best of the {count} hosts left"
        return f"It needs {need}, and {which} has {supply} free."

    def _supply(self, hosts: Hosts) -> Ints:
        supply: Ints = np.minimum(hosts.free(self.resource), hosts.total(self.resource))
        return supply

    def _size(self, hosts: Hosts) -> Ints:
        size: Ints = np.minimum(hosts.capacity(self.resource), hosts.total(self.resource))
        return size
