"""Hosts that keep their guests on one file system, whose disk is claimed once."""

from msgspec import Struct


class StoragePool(Struct, frozen=True):
    id: str  # its hosts' `Inventory.storage`
    hosts: int
    capacity_mb: int  # the lowest that any of its hosts offers
    used_mb: int

    @property
    def free_mb(self) -> int:
        return max(0, self.capacity_mb - self.used_mb)
