"""Disk that a server claims beyond its flavor's: for its saved memory, or for a rescue disk.

Only a request adds to it, since only a request can be refused. It goes with whatever step shows
that the host no longer has those files.
"""

from msgspec.structs import replace

from hostler.model.guests import Power
from hostler.model.images import Image
from hostler.model.servers import Server, Task

_MIB = 2**20


def for_suspend(server: Server) -> Server:
    return _at_least(server, server.spec.flavor.memory_mb)


def for_rescue(server: Server, image: Image) -> Server:
    return _at_least(server, -(-image.data.virtual_size // _MIB) if image.data else 0)


def _at_least(server: Server, disk_mb: int) -> Server:
    """Those of an earlier suspend or rescue go before the guest can write to the new."""
    return replace(server, extra_disk_mb=max(server.extra_disk_mb or 0, disk_mb) or None)


def settled(before: Server, server: Server) -> Server:
    """A move takes neither along, and its two claims must be of the flavors' sizes."""
    needed = server.rescue or server.task is Task.SAVING or server.power is Power.SUSPENDED
    if needed and server.host == before.host and server.move is None:
        return server
    return replace(server, extra_disk_mb=None)
