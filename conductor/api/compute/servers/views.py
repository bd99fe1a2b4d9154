"""A server's body, as each microversion has it."""

import hashlib
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice

from conductor.api.compute.servers import ips
from conductor.api.compute.servers import labels as config_drives
from conductor.api.compute.servers.status import (
    POWER_STATES,
    is_stranded,
    phase,
    status_on,
    task_state,
)
from conductor.api.framework import paging, wire
from conductor.api.framework.routes import Json, Request
from hostler.ledger import hosts
from hostler.ledger import servers as server_labels
from hostler.ledger.servers import addresses
from hostler.ledger.servers import config_drives as server_config_drives
from hostler.ledger.servers import search as server_search
from hostler.ledger.session import Reader
from hostler.model.flavors import Flavor
from hostler.model.guests import Power
from hostler.model.hosts import Host
from hostler.model.servers import Labels, Server, State

EXTENDED_RULE = "os_compute_api:os-extended-server-attributes"
_HOST_DOWN_RULE = "os_compute_api:servers:show:host_status:unknown-only"
STRANDED = (
    "Its host is down, so it is stranded. Its disks are kept until the host returns, or an "
    "operator evacuates it."
)
DISK_FULL = (
    "It is paused because its host's disk is full. Nothing is lost, and it goes on by itself when "
    "the host has room."
)
_USER_DATA = "OS-EXT-SRV-ATTR:user_data"


def details(request: Request, db: Reader, servers: Iterator[Server]) -> Iterator[Json]:
    at_once = min(server_search.SERVERS_AT_ONCE, paging.page_size(request))
    while some := list(islice(servers, at_once)):
        yield from (view.core() | view.extended() for view in _views(request, db, some))


def shown(request: Request, db: Reader, server: Server, extended: bool = True) -> Json:
    """One server alone. Before 2.75, the answer to an update is not `extended`."""
    (view,) = _views(request, db, [server])
    body = view.core() | view.extended() if extended else view.core()
    if _USER_DATA in body:
        body[_USER_DATA] = config_drives.encoded(server_config_drives.user_data_of(db, server))
    if request.version >= 71:
        body["server_groups"] = [server.group_id] if server.group_id else []
    return {"server": body}


def disk_config(labels: Labels) -> str:
    return "AUTO" if labels.auto_disk_config else "MANUAL"


def zone_of(request: Request, host: Host) -> str:
    return host.zone or str(request.conf.default_availability_zone)


@lru_cache(maxsize=4096)
def host_id(project_id: str, host: str | None) -> str:
    """Tells an owner which of its servers share a host, and not which host that is."""
    return hashlib.sha224((project_id + host).encode()).hexdigest() if host else ""


class _View:
    def __init__(
        self,
        request: Request,
        server: Server,
        host: Host | None,
        tags: list[str],
        seen: set[tuple[str, str]],
    ) -> None:
        self._seen = seen
        self._call, self._server, self._host, self._tags = request, server, host, tags

    def core(self) -> Json:
        request, server, labels = self._call, self._server, self._server.labels
        image_id = server.spec.image.id
        body: Json = {
            "id": server.id,
            "name": server.name,
            "status": status_on(server, self._host),
            "tenant_id": server.project_id,
            "user_id": server.user_id,
            "metadata": labels.metadata,
            "hostId": host_id(server.project_id, server.host),
            "image": {"id": image_id, "links": wire.bookmark(request, "images", image_id)},
            "flavor": self._flavor(server.spec.flavor),
            "created": wire.iso_time(server.created_at),
            "updated": wire.iso_time(server.updated_at),
            "addresses": ips.view(request, server, self._seen),
            "accessIPv4": labels.access_ipv4 or "",
            "accessIPv6": labels.access_ipv6 or "",
            "links": wire.links(request, "servers", server.id),
            "OS-DCF:diskConfig": disk_config(labels),
        }
        if body["status"] in ("BUILD", "ACTIVE", "RESIZE", "VERIFY_RESIZE", "MIGRATING"):
            body["progress"] = 0
        if server.fault and server.state in (State.ERROR, State.DELETED):
            created = wire.iso_time(server.fault.at)
            body["fault"] = {"code": 500, "created": created, "message": server.fault.message}
            if server.fault.detail and request.is_admin:
                body["fault"]["details"] = server.fault.detail
        elif is_stranded(server, self._host):
            body["fault"] = {"code": 503, "created": body["updated"], "message": STRANDED}
        elif server.power is Power.DISK_FULL:
            body["fault"] = {"code": 507, "created": body["updated"], "message": DISK_FULL}
        later = (
            (9, "locked", server.locked_by is not None),
            (19, "description", labels.description),
            (26, "tags", self._tags),
            (63, "trusted_image_certificates", None),
            (73, "locked_reason", server.locked_reason),
            (90, "OS-EXT-SRV-ATTR:hostname", server.hostname),
            (96, "pinned_availability_zone", server.spec.availability_zone),
        )
        return body | {name: value for since, name, value in later if request.version >= since}

    def extended(self) -> Json:
        request, server, host = self._call, self._server, self._host
        zone = zone_of(request, host) if host else server.spec.availability_zone
        power = None if is_stranded(server, host) else server.power
        body: Json = {
            "OS-EXT-AZ:availability_zone": zone or "",
            "OS-EXT-STS:task_state": task_state(*phase(server)),
            "OS-EXT-STS:vm_state": server.state,
            "OS-EXT-STS:power_state": POWER_STATES[power],
            "OS-SRV-USG:launched_at": wire.precise_time(server.launched_at),
            "OS-SRV-USG:terminated_at": wire.precise_time(server.deleted_at),
            "config_drive": "True",
            "key_name": server.key_name,
            "os-extended-volumes:volumes_attached": [],
        }
        if self._may(EXTENDED_RULE):
            body |= self._for_admins()
        if request.version >= 16 and self._may("os_compute_api:servers:show:host_status"):
            body["host_status"] = _host_status(host)
        elif request.version >= 16 and host and not host.up and self._may(_HOST_DOWN_RULE):
            body["host_status"] = "DOWN" if host.forced_down else "UNKNOWN"
        return body

    def _for_admins(self) -> Json:
        server = self._server
        body: Json = {
            "OS-EXT-SRV-ATTR:host": server.host,
            "OS-EXT-SRV-ATTR:hypervisor_hostname": server.host,
            "OS-EXT-SRV-ATTR:instance_name": f"instance-{server.id}",
        }
        if self._call.version >= 3:
            body |= {
                "OS-EXT-SRV-ATTR:reservation_id": server.reservation_id,
                "OS-EXT-SRV-ATTR:launch_index": server.launch_index,
                "OS-EXT-SRV-ATTR:hostname": server.hostname,
                "OS-EXT-SRV-ATTR:kernel_id": "",
                "OS-EXT-SRV-ATTR:ramdisk_id": "",
                "OS-EXT-SRV-ATTR:root_device_name": None,
                _USER_DATA: None,  # too large for a listing
            }
        return body

    def _flavor(self, flavor: Flavor) -> Json:
        if self._call.version < 47:
            return {"id": flavor.id, "links": wire.bookmark(self._call, "flavors", flavor.id)}
        body: Json = {
            "original_name": flavor.name,
            "vcpus": flavor.vcpus,
            "ram": flavor.memory_mb,
            "disk": flavor.root_gb,
            "ephemeral": flavor.ephemeral_gb,
            "swap": flavor.swap_mb,
        }
        if self._may("os_compute_api:os-flavor-extra-specs:index"):
            body["extra_specs"] = flavor.extra_specs
        return body

    def _may(self, rule: str) -> bool:
        return self._call.may(rule, self._server.project_id, self._server.user_id)


def _views(request: Request, db: Reader, servers: Sequence[Server]) -> list[_View]:
    homes = hosts.get_many(db, {server.host for server in servers if server.host})
    tags = server_labels.tags_of(db, [s.id for s in servers]) if request.version >= 26 else {}
    seen = addresses.seen(db, servers)
    return [
        _View(request, s, homes.get(s.host or ""), tags.get(s.id, []), seen[s.id]) for s in servers
    ]


def _host_status(host: Host | None) -> str:
    if host is None:
        return ""
    if host.forced_down:
        return "DOWN"
    if host.disabled:
        return "MAINTENANCE"
    return "UP" if host.in_touch else "UNKNOWN"
