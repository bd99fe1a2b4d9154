"""One transaction's searches for addresses and MACs that nothing holds."""

from collections import deque
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import lru_cache
from ipaddress import ip_address, ip_network
from itertools import count

from hostler.ledger.networking import allocation
from hostler.ledger.session import Transaction
from hostler.model.errors import Conflict
from hostler.model.networking.addresses import address_of, eui64, number_of
from hostler.model.networking.networks import Network
from hostler.model.networking.ports import FixedIp
from hostler.model.networking.subnets import AllocationPool, Subnet

_FIRST_PAGE, _MACS_A_PAGE = 16, 32
_MAC_PREFIX = b"\xfa"  # unicast, and locally administered
_MAC_BYTES = 5
MACS = 1 << 8 * _MAC_BYTES


@lru_cache(maxsize=4096)
def numbers_of(pool: AllocationPool) -> range:
    return range(number_of(ip_address(pool.start)), number_of(ip_address(pool.end)) + 1)


def pools_text(subnets: Iterable[Subnet]) -> str:
    return " and ".join(f"{p.start}-{p.end}" for subnet in subnets for p in subnet.allocation_pools)


def autoconfigured_ip(subnet: Subnet, mac: str) -> FixedIp:
    """It is free if the MAC is, since nothing else on such a subnet has its form."""
    return FixedIp(subnet.id, str(address_of(eui64(int(ip_network(subnet.cidr)[0]), mac))))


class FreeAddresses:
    """Goes once round the pools of some subnets, from where the last search ended.

    An address that has just been freed is therefore the last to be given again, when neighbours'
    ARP caches have forgotten it.
    """

    def __init__(
        self, tx: Transaction, scope: str, subnets: Sequence[Subnet], cursor_name: str
    ) -> None:
        self._tx, self.scope, self.subnets, self.cursor_name = tx, scope, subnets, cursor_name
        self._ahead: list[tuple[range, Subnet]] = []
        self._found: deque[tuple[int, Subnet]] = deque()
        self._rest = self._read_on()

    def begin_at(self, cursor: int) -> allocation.Span | None:
        """Returns its first page, which the caller reads with others' and hands to `begin_with`."""
        pools = [(numbers_of(pool), one) for one in self.subnets for pool in one.allocation_pools]
        pools.sort(key=lambda pair: pair[0].start)
        later = [(range(max(pool.start, cursor), pool.stop), one) for pool, one in pools]
        earlier = [(range(pool.start, min(pool.stop, cursor)), one) for pool, one in pools]
        self._ahead = [(numbers, subnet) for numbers, subnet in later + earlier if numbers]
        return (self.scope, self._ahead[0][0][:_FIRST_PAGE]) if self._ahead else None

    def begin_with(self, held: Container[tuple[str, int]]) -> None:
        if self._ahead:
            numbers, subnet = self._ahead[0]
            self._ahead[0] = numbers[_FIRST_PAGE:], subnet
            free = (number for number in numbers[:_FIRST_PAGE] if (self.scope, number) not in held)
            self._found.extend((number, subnet) for number in free)

    def apart_from(self, taken: Container[tuple[str, int]]) -> Iterator[tuple[int, Subnet]]:
        """What is found is kept, so however many requests are refused, a pool is read once."""
        while self._found and (self.scope, self._found[0][0]) in taken:
            self._found.popleft()
        yield from (free for free in self._found if (self.scope, free[0]) not in taken)
        for free in self._rest:
            self._found.append(free)
            if (self.scope, free[0]) not in taken:
                yield free

    def too_few(self, network: Network, needed: int, free: int) -> Conflict:
        pools = [numbers_of(pool) for subnet in self.subnets for pool in subnet.allocation_pools]
        size, where = sum(p.stop - p.start for p in pools), pools_text(self.subnets) or "its pools"
        return Conflict(
            f"The network {network.label} has too few addresses: {needed} needed, "
            f"and {free} free of the {size} in {where}."
        ).named("IpAddressGenerationFailure")

    def _read_on(self) -> Iterator[tuple[int, Subnet]]:
        for numbers, subnet in self._ahead:
            for number in allocation.unheld(self._tx, self.scope, numbers):
                yield number, subnet


def free_macs(tx: Transaction, cursor: int) -> Iterator[tuple[str, int]]:
    """Each with the cursor that follows it. MACs are counted, and so never repeat.

    Each millisecond skips one, so a ledger that has lost its last commits is past theirs. Those
    that callers have chosen for their ports are skipped too.
    """
    then, counted = divmod(cursor, MACS)
    clock = max(then, int(tx.now * 1000))  # conductors' clocks differ a little
    for start in count(counted, _MACS_A_PAGE):
        page = {
            (_MAC_PREFIX + ((number + clock) % MACS).to_bytes(_MAC_BYTES)).hex(":"): number
            for number in range(start, start + _MACS_A_PAGE)
        }
        chosen = {mac for mac, _ in allocation.held_macs(tx, page)}
        for mac, number in page.items():
            if mac not in chosen:
                yield mac, clock * MACS + (number + 1) % MACS
