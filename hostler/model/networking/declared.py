"""Networks on the operator's own bridges, as `[network.NAME]` sections declare them."""

from msgspec import Struct

from hostler.model.networking.addresses import Address, number_of


class AddressRange(Struct, frozen=True, kw_only=True):
    first: Address
    last: Address
    prefix_length: int
    gateway: Address | None = None
    kept_back: frozenset[int] = frozenset()  # the numbers of a gateway or DNS server within it

    @property
    def numbers(self) -> range:
        return range(number_of(self.first), number_of(self.last) + 1)

    @property
    def size(self) -> int:
        return int(self.last) - int(self.first) + 1 - len(self.kept_back)

    def offers(self, address: Address) -> bool:
        number = number_of(address)
        in_range = address.version == self.first.version and number in self.numbers
        return in_range and number not in self.kept_back

    def __str__(self) -> str:
        return f"{self.first}-{self.last}"


class DeclaredNetwork(Struct, frozen=True):
    id: str
    name: str
    # What a NIC joins on a real host: one of the two.
    bridge: str | None = None
    libvirt_network: str | None = None
    ranges: tuple[AddressRange, ...] = ()  # at most one of each family; a NIC gets one from each
    dns: tuple[str, ...] = ()
