"""Every host's cells as arrays."""

from collections.abc import Collection, Sequence

from hostler.model.fits import Holdings
from hostler.model.hosts import Inventory
from scheduler.columns import Ints


class Cells:
    pass


class CellTable:
    def update(self, size: int, changed: Sequence[tuple[int, Inventory, Holdings]]) -> None:
        """Grow to `size` hosts, and take these rows as they now are."""

    def view(self, rows: Ints | slice) -> Cells:
        return Cells()

    def page_sizes(self) -> Collection[int]:
        """The sizes, in KiB, of the huge pages that any host has."""
        return ()
