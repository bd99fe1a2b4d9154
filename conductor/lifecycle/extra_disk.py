"""Disk that a server claims beyond its flavor's: for its saved memory, and for a rescue disk.

Whoever begins a suspension or a rescue checks that the host has room for it. It goes with whatever
step shows that the host no longer has those files.
"""

from msgspec.structs import replace

from hostler.model.guests import Power
from hostler.model.servers import Server, Task

_MIB = 2**20


def grown(server: Server) -> Server:
    """For one that has just begun such a task. Files of an earlier one may still be there."""
    return replace(server, extra_disk_mb=max(server.extra_disk_mb or 0, _due_mb(server)) or None)


def growth_to_preempt(server: Server) -> int:
    """The MiB that it would add by being suspended for a reservation."""
    due = _due_mb(replace(server, task=Task.SUSPENDING))
    return max(0, due - (server.extra_disk_mb or 0))


def settled(before: Server, server: Server) -> Server:
    if server.host != before.host or server.move:  # a move takes neither file along
        return replace(server, extra_disk_mb=None)
    if server.rescue and not server.rescue.certain:  # an earlier one's disk may be in use
        return server
    return replace(server, extra_disk_mb=min(server.extra_disk_mb or 0, _due_mb(server)) or None)


def _due_mb(server: Server) -> int:
    flavor, data = server.spec.flavor, server.rescue.image.data if server.rescue else None
    saves = server.task in (Task.SAVING, Task.SUSPENDING) or server.power is Power.SUSPENDED
    # With a disk of 0, the operator has chosen to keep the server's files out of the ledger.
    memory_mb = flavor.memory_mb if saves and flavor.root_gb else 0
    return memory_mb + (-(-data.virtual_size // _MIB) if data else 0)
