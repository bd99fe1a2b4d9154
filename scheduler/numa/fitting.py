"""Chooses the cells, CPUs and pages of one guest on one host."""

from hostler.model.fits import Fit, Holdings
from hostler.model.hosts import Inventory
from hostler.model.needs import NumaNeeds


def fit_guest(
    needs: NumaNeeds, inventory: Inventory, held: Holdings, free_memory_mb: int, pack: bool
) -> Fit | None:
    raise NotImplementedError
