"""GET /servers/{id}/diagnostics, and what it shares with other reads from a server's host."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import asdict

from conductor.api.framework.faults import HttpError
from conductor.api.framework.limiter import Load
from conductor.api.framework.routes import Json, Request, Route
from conductor.policy import ADMIN, define
from conductor.servers import queries
from hostler.model.diagnostics import Diagnostics, DiskCounters, NicCounters
from hostler.model.guests import Power
from hostler.model.servers import Server
from hostler.rpc.bus import NoReply, RemoteFailure
from hostler.runtime.text import one_line

LOG = logging.getLogger(__name__)

_STANDARD_SINCE = 48
# Before that, each counter is a key of its own: the device's name, and this or else its field.
_OLD_NAMES = {
    "read_bytes": "read",
    "read_requests": "read_req",
    "write_bytes": "write",
    "write_requests": "write_req",
    "errors_count": "errors",
    "rx_octets": "rx",
    "tx_octets": "tx",
}


@contextmanager
def reading_from_host(request: Request, server: Server, what: str) -> Iterator[None]:
    try:
        yield
    except (NoReply, RemoteFailure) as error:
        request_id = request.caller.request_id
        LOG.warning("%s could not read a guest's %s: %s", request_id, what, one_line(str(error)))
        cause = "did not answer" if isinstance(error, NoReply) else "could not read it"
        raise HttpError(
            503,
            f"Cannot read the {what} of server {server.id}: its host {cause}. "
            f"The log has more under {request_id}.",
        ) from None


def show(request: Request, server_id: str) -> Json:
    server = queries.get(request, server_id)
    with reading_from_host(request, server, "diagnostics"):
        found = request.manager.servers.diagnostics(server)
    return _standard(request, server, found) if request.version >= _STANDARD_SINCE else _flat(found)


def _standard(request: Request, server: Server, found: Diagnostics) -> Json:
    return {
        "state": "running" if found.power is Power.RUNNING else "paused",
        "driver": "libvirt",  # clients know only Nova's drivers, so `hypervisor` tells others apart
        "hypervisor": found.hypervisor,
        "hypervisor_os": "linux",
        "uptime": max(0, int(request.now - (server.launched_at or request.now))),
        "config_drive": True,
        "num_cpus": len(found.cpu_nanoseconds),
        "num_nics": len(found.nics),
        "num_disks": len(found.disks),
        "memory_details": {"maximum": _mib(found.memory_kib), "used": _mib(found.resident_kib)},
        "cpu_details": [
            {"id": number, "time": time, "utilisation": None}
            for number, time in enumerate(found.cpu_nanoseconds)
        ],
        "nic_details": [_fields(nic) | {"rx_rate": None, "tx_rate": None} for nic in found.nics],
        "disk_details": [_fields(disk) for disk in found.disks],
    }


def _flat(found: Diagnostics) -> Json:
    body = {f"cpu{number}_time": time for number, time in enumerate(found.cpu_nanoseconds)}
    devices: tuple[DiskCounters | NicCounters, ...] = (*found.disks, *found.nics)
    for each in devices:
        body |= {f"{each.device}_{_OLD_NAMES.get(k, k)}": v for k, v in _fields(each).items()}
    body |= {"memory": found.memory_kib, "memory-rss": found.resident_kib}
    return {key: value for key, value in body.items() if isinstance(value, int)}


def _fields(counters: DiskCounters | NicCounters) -> Json:
    return {name: value for name, value in asdict(counters).items() if name != "device"}


def _mib(kib: int | None) -> int | None:
    return None if kib is None else kib // 1024


_RULE = define("os_compute_api:os-server-diagnostics", ADMIN)

ROUTES = [Route("GET", "/servers/{server_id}/diagnostics", _RULE, show, load=Load.BATCHED)]
