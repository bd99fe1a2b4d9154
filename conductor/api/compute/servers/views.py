"""A server's status in Nova's words, and its body as each microversion has it."""

import base64
import hashlib
from functools import lru_cache

from conductor.api.compute.flavors import SPECS_RULE
from conductor.api.framework import wire
from conductor.api.framework.routes import Json, Request
from conductor.lifecycle.actions import MOVE_TASKS, STATUSES, TASKS
from conductor.policy import ADMIN, READER, define
from conductor.servers.queries import Details
from hostler.model.guests import PAUSES, Power
from hostler.model.hosts import Host
from hostler.model.moves import MoveStage, stage_of
from hostler.model.servers import (
    BOOTABLE_STATES,
    LIVE_STATES,
    SHELVED_STATES,
    STRANDED_TASKS,
    Labels,
    Server,
    State,
    Task,
)
from hostler.model.text.times import iso_time

_WHILE_MOVING = {
    MoveStage.COLD: "RESIZE",
    MoveStage.CONFIRMING: "VERIFY_RESIZE",
    MoveStage.REVERTING: "REVERT_RESIZE",
    MoveStage.LIVE: "MIGRATING",
    MoveStage.EVACUATING: "REBUILD",
}
_STAGE_TASK_STATES = {
    MoveStage.CONFIRMING: "resize_confirming",
    MoveStage.REVERTING: "resize_reverting",
    MoveStage.LIVE: "migrating",
    MoveStage.EVACUATING: "rebuilding",
}
POWER_STATES = {
    None: 0,
    Power.RUNNING: 1,
    Power.PAUSED: 3,
    Power.DISK_FULL: 3,
    Power.OFF: 4,
    Power.CRASHED: 6,
    Power.SUSPENDED: 7,
}

# Clients may ask for any of Nova's statuses, though no server here has these.
KNOWN_STATUSES = frozenset(
    [
        *STATUSES.values(),
        *(row.status for row in TASKS.values() if row.status),
        *_WHILE_MOVING.values(),
        *("PASSWORD", "SOFT_DELETED", "UNKNOWN"),
    ]
)


def phase(server: Server) -> tuple[State, Task | None, MoveStage]:
    """What `status` and `task_state` go by."""
    move = server.move
    return (
        server.state,
        server.task,
        stage_of(move.request.kind, move.status) if move else MoveStage.COLD,
    )


def status(state: State, task: Task | None, stage: MoveStage = MoveStage.COLD) -> str:
    if task in MOVE_TASKS and _shows_move(state, stage):
        # A move that confirms itself never offers the choice.
        unasked = stage is MoveStage.CONFIRMING and state is not State.RESIZED
        return "RESIZE" if unasked else _WHILE_MOVING[stage]
    if task and (state is State.ACTIVE or task is Task.REBUILDING):
        return TASKS[task].status or STATUSES[state]
    return STATUSES[state]


def is_stranded(server: Server, host: Host | None) -> bool:
    """Its host is forced down, and it is not being evacuated."""
    return host is not None and host.forced_down and server.task in STRANDED_TASKS


def status_on(server: Server, host: Host | None) -> str:
    """Not ERROR for a stranded server: clients delete those, and its disks may yet come back."""
    if server.state in LIVE_STATES and is_stranded(server, host):
        return "UNKNOWN"
    is_paused = (server.state, server.task) == (State.ACTIVE, None) and server.power in PAUSES
    return "PAUSED" if is_paused else status(*phase(server))


def _shows_move(state: State, stage: MoveStage) -> bool:
    if state is State.ERROR:
        return stage is MoveStage.EVACUATING
    return state in BOOTABLE_STATES or state is State.RESIZED


def task_state(state: State, task: Task | None, stage: MoveStage = MoveStage.COLD) -> str | None:
    if task is None:
        return "waiting" if awaits_lease(state, task) else None
    if task in MOVE_TASKS and stage is not MoveStage.COLD:
        return _STAGE_TASK_STATES[stage]
    if (state, task) == (State.SHELVED_OFFLOADED, Task.SCHEDULING):
        return "unshelving"
    return TASKS[task].task_state


def awaits_lease(state: State, task: Task | None) -> bool:
    return state is State.BUILDING and task is None


EXTENDED_RULE = define("os_compute_api:os-extended-server-attributes", ADMIN)
_SERVER_SPECS_RULE = define("os_compute_api:servers:show:flavor-extra-specs", f"rule:{SPECS_RULE}")
_HOST_STATUS_RULE = define("os_compute_api:servers:show:host_status", ADMIN)
_HOST_DOWN_RULE = define(f"{_HOST_STATUS_RULE}:unknown-only", READER)
STRANDED = (
    "Its host is down, so it is stranded. Its disks are kept until the host returns, or an "
    "operator evacuates it."
)
DISK_FULL = (
    "It is paused because its host's disk is full. Nothing is lost, and it goes on by itself when "
    "the host has room."
)
USER_DATA = "OS-EXT-SRV-ATTR:user_data"


def listed(request: Request, found: Details) -> Json:
    body = _core(request, found)
    body.update(_extended(request, found))
    return body


def shown(request: Request, found: Details, extended: bool = True) -> Json:
    """One server alone. Before 2.75, the answer to an update is not `extended`."""
    body = listed(request, found) if extended else _core(request, found, extended=False)
    if request.version >= 71:
        body["server_groups"] = [found.server.group_id] if found.server.group_id else []
    return {"server": body}


def addresses(found: Details, extended: bool = True) -> dict[str, list[Json]]:
    """By network."""
    return {
        network: [
            {"version": 6 if ":" in each.address else 4, "addr": each.address}
            | (
                {"OS-EXT-IPS:type": each.kind, "OS-EXT-IPS-MAC:mac_addr": each.mac}
                if extended
                else {}
            )
            for each in some
        ]
        for network, some in found.networking.addresses.items()
    }


def disk_config(labels: Labels) -> str:
    return "AUTO" if labels.auto_disk_config else "MANUAL"


@lru_cache(maxsize=4096)
def host_id(project_id: str, host: str | None) -> str:
    """Tells an owner which of its servers share a host, and not which host that is."""
    return hashlib.sha224((project_id + host).encode()).hexdigest() if host else ""


def encoded(user_data: bytes | None) -> str | None:
    return None if user_data is None else base64.b64encode(user_data).decode()


def _core(request: Request, found: Details, extended: bool = True) -> Json:
    server, labels = found.server, found.server.labels
    image_id = server.spec.image.id
    body: Json = {
        "id": server.id,
        "name": server.name,
        "status": status_on(server, found.host),
        "tenant_id": server.project_id,
        "user_id": server.user_id,
        "metadata": labels.metadata,
        "hostId": host_id(server.project_id, server.host),
        "image": {"id": image_id, "links": wire.bookmark(request, "images", image_id)},
        "flavor": _flavor(request, server),
        "created": iso_time(server.created_at),
        "updated": iso_time(server.updated_at),
        "addresses": addresses(found, extended),
        "accessIPv4": labels.access_ipv4 or "",
        "accessIPv6": labels.access_ipv6 or "",
        "links": wire.links(request, "servers", server.id),
        "OS-DCF:diskConfig": disk_config(labels),
    }
    if body["status"] in ("BUILD", "ACTIVE", "RESIZE", "VERIFY_RESIZE", "MIGRATING"):
        body["progress"] = 0
    if server.fault and server.state in (State.ERROR, State.DELETED, *SHELVED_STATES):
        created = iso_time(server.fault.at)
        body["fault"] = {"code": 500, "created": created, "message": server.fault.message}
        if server.fault.detail and request.is_admin:
            body["fault"]["details"] = server.fault.detail
    elif is_stranded(server, found.host):
        body["fault"] = {"code": 503, "created": body["updated"], "message": STRANDED}
    elif server.power is Power.DISK_FULL:
        body["fault"] = {"code": 507, "created": body["updated"], "message": DISK_FULL}
    later = (
        (9, "locked", server.locked_by is not None),
        (19, "description", labels.description),
        (26, "tags", found.tags),
        (63, "trusted_image_certificates", None),
        (73, "locked_reason", server.locked_reason),
        (90, "OS-EXT-SRV-ATTR:hostname", server.hostname),
        (96, "pinned_availability_zone", server.spec.availability_zone),
    )
    for since, name, value in later:
        if request.version >= since:
            body[name] = value
    return body


def _extended(request: Request, found: Details) -> Json:
    server, host = found.server, found.host
    zone = server.spec.availability_zone
    if host:
        zone = host.zone or request.conf.default_availability_zone
    power = None if is_stranded(server, host) else server.power
    body: Json = {
        "OS-EXT-AZ:availability_zone": zone or "",
        "OS-EXT-STS:task_state": task_state(*phase(server)),
        "OS-EXT-STS:vm_state": server.state.vm_state,
        "OS-EXT-STS:power_state": POWER_STATES[power],
        "OS-SRV-USG:launched_at": wire.precise_time(server.launched_at),
        "OS-SRV-USG:terminated_at": wire.precise_time(server.deleted_at),
        "config_drive": "True",
        "key_name": server.key_name,
        "os-extended-volumes:volumes_attached": [],
    }
    if names := found.networking.security_groups:
        body["security_groups"] = [{"name": name} for name in names]
    owner = server.project_id, server.user_id
    if request.may(EXTENDED_RULE, *owner):
        body |= _for_admins(request, found)
    if request.version >= 16 and request.may(_HOST_STATUS_RULE, *owner):
        body["host_status"] = _host_status(host)
    elif request.version >= 16 and host and not host.up and request.may(_HOST_DOWN_RULE, *owner):
        body["host_status"] = "DOWN" if host.forced_down else "UNKNOWN"
    return body


def _for_admins(request: Request, found: Details) -> Json:
    server = found.server
    body: Json = {
        "OS-EXT-SRV-ATTR:host": server.host,
        "OS-EXT-SRV-ATTR:hypervisor_hostname": server.host,
        "OS-EXT-SRV-ATTR:instance_name": f"instance-{server.id}",
    }
    if request.version >= 3:
        body |= {
            "OS-EXT-SRV-ATTR:reservation_id": server.reservation_id,
            "OS-EXT-SRV-ATTR:launch_index": server.launch_index,
            "OS-EXT-SRV-ATTR:hostname": server.hostname,
            "OS-EXT-SRV-ATTR:kernel_id": "",
            "OS-EXT-SRV-ATTR:ramdisk_id": "",
            "OS-EXT-SRV-ATTR:root_device_name": None,
            USER_DATA: encoded(found.user_data),
        }
    return body


def _flavor(request: Request, server: Server) -> Json:
    flavor = server.spec.flavor
    if request.version < 47:
        return {"id": flavor.id, "links": wire.bookmark(request, "flavors", flavor.id)}
    body: Json = {
        "original_name": flavor.name,
        "vcpus": flavor.vcpus,
        "ram": flavor.memory_mb,
        "disk": flavor.root_gb,
        "ephemeral": flavor.ephemeral_gb,
        "swap": flavor.swap_mb,
    }
    if request.may(_SERVER_SPECS_RULE, server.project_id, server.user_id):
        body["extra_specs"] = flavor.extra_specs
    return body


def _host_status(host: Host | None) -> str:
    if host is None:
        return ""
    if host.forced_down:
        return "DOWN"
    if host.disabled:
        return "MAINTENANCE"
    return "UP" if host.in_touch else "UNKNOWN"
