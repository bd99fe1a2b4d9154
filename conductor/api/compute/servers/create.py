"""POST /servers. It reads nothing: what a create refers to is checked later, in batches."""

from conductor.api.compute.servers import labels, views
from conductor.api.framework import fields, wire
from conductor.api.framework.fields import Schema
from conductor.api.framework.limiter import Load
from conductor.api.framework.routes import Json, Reply, Request, Route
from conductor.policy import ADMIN, MEMBER, define
from conductor.servers import operations as servers
from conductor.servers.networks import MOST_NICS, NicRequest
from conductor.servers.validate import CreateRequest
from hostler.model.errors import bad_field
from hostler.model.idempotency_keys import Repeated
from hostler.model.leases import MOST_CHARACTERS, Terms, read_duration, read_start, read_yes_no
from hostler.model.needs import Hints
from hostler.model.networking.addresses import parse_address
from hostler.model.networking.ports import MOST_SECURITY_GROUPS
from hostler.model.servers import Labels

MOST_SERVERS = 1000
MOST_HINTS = 32
MOST_HINT_VALUES = 100

CREATE_RULE = define("os_compute_api:servers:create", MEMBER)
LEASE_RULE = define("os_compute_api:hostler:leases:create", MEMBER)
HOST_RULE = define("compute:servers:create:requested_destination", ADMIN)
_FORCED_HOST_RULE = define(f"{CREATE_RULE}:forced_host", ADMIN)
NETWORK_RULE = define(f"{CREATE_RULE}:attach_network", "@")
_BEYOND_LIMITS_RULE = define(f"{LEASE_RULE}:beyond_limits", ADMIN)


_TEXT = fields.text(1, MOST_CHARACTERS)
# A lease's terms, as the fields of a submission or the hints of a create give them.
TERMS = {
    "start": _TEXT,
    "duration": _TEXT
    | {"type": ["string", "number"], "description": "HH:MM:SS, a number of seconds, or unlimited"},
    "preemptible": _TEXT | {"type": ["string", "boolean"], "description": "yes or no"},
}

_HINT_KEYS = ("os:scheduler_hints", "OS-SCH-HNT:scheduler_hints")
_NO_VOLUMES = "since Hostler does not support volumes"
ADDRESS = fields.text(1, 45) | {"description": "an IP address"}
_NETWORKS = fields.array(
    fields.record(
        {"uuid": fields.UUID, "fixed_ip": ADDRESS, "port": fields.nullable(fields.UUID)},
        unsupported={"tag": "device tags"},
    ),
    MOST_NICS,
)
_NETWORKS_OR_WORD = _NETWORKS | {
    "type": ["array", "string"],
    "pattern": "^(none|auto)$",
    "description": f'"none", "auto", or a list of at most {MOST_NICS} networks',
}
_OF_VOLUMES = ("volume_size", "volume_type", "volume_id", "snapshot_id")
# The stock client spells out that the root disk is a local copy of the image.
_ROOT_DISK = fields.record(
    {
        "source_type": fields.choice("image") | {"description": f"image, {_NO_VOLUMES}"},
        "destination_type": fields.choice("local") | {"description": f"local, {_NO_VOLUMES}"},
        "uuid": fields.UUID,
        "boot_index": {"enum": [0, "0"], "description": "0"},
        "delete_on_termination": {"enum": [True, *fields.TRUE_WORDS], "description": "true"},
    },
    required=["source_type", "destination_type", "uuid"],
    unsupported=dict.fromkeys(_OF_VOLUMES, "volumes"),
)
_UNSUPPORTED = labels.UNSUPPORTED | {
    "block_device_mapping": "volumes",
    "trusted_image_certificates": "image signatures",
}


def _one_or_list(item: Schema) -> Schema:
    return (
        item
        | fields.array(item, MOST_HINT_VALUES)
        | {
            "type": ["string", "array"],
            "description": f"{item['description']}, or a list of at most {MOST_HINT_VALUES}",
        }
    )


_SERVED_HINTS = {
    "group": fields.UUID,
    "same_host": _one_or_list(fields.UUID),
    "different_host": _one_or_list(fields.UUID),
    **TERMS,
}
_HINTS = fields.mapping(fields.NAME, _one_or_list(fields.text()), MOST_HINTS) | {
    "properties": _SERVED_HINTS
}
_ZONE = fields.matching(
    r"[^:]+(:[^:]*){0,2}|:[^:]+(:[^:]*)?|::[^:]+", "ZONE, ZONE:HOST or ZONE:HOST:NODE", most=767
)


def _schema(version: int) -> Schema:
    server = labels.editable_fields(version) | {
        "flavorRef": fields.text(1) | {"type": ["string", "integer"]},
        "imageRef": fields.UUID | {"description": f"an image's UUID, {_NO_VOLUMES}"},
        "min_count": fields.integer(1, MOST_SERVERS),
        "max_count": fields.integer(1, MOST_SERVERS),
        "return_reservation_id": fields.BOOLEAN,
        "metadata": labels.METADATA,
        "key_name": fields.NAME,
        "user_data": labels.USER_DATA,
        "adminPass": labels.ADMIN_PASS,
        "config_drive": fields.BOOLEAN,  # false leaves it to the cloud, which always gives one
        "networks": _NETWORKS_OR_WORD if version >= 37 else _NETWORKS,
        "security_groups": fields.array(
            fields.record({"name": fields.NAME}, ["name"]), MOST_SECURITY_GROUPS
        ),
        "block_device_mapping_v2": fields.array(_ROOT_DISK, most=1)
        | {"description": f"a list of the root disk alone, {_NO_VOLUMES}"},
        "availability_zone": _ZONE,
        "host": fields.since(74, fields.NAME),
        "hypervisor_hostname": fields.since(74, fields.NAME),
        "tags": fields.since(52, labels.TAGS),
    }
    server = fields.record(server, ["name", "flavorRef", "imageRef"], _UNSUPPORTED)
    return fields.record({"server": server, **dict.fromkeys(_HINT_KEYS, _HINTS)}, ["server"])


def create(request: Request) -> Reply:
    given = request.body["server"]
    password, sealed = labels.admin_pass(request, given)
    if "adminPass" in given:
        given["adminPass"] = ""  # or it could be guessed from the digest of an idempotent request
    asked, once = _parse(request, given, sealed), {"adminPass": password}
    try:
        first = servers.create(request, asked)[0]
        server_id, reservation_id = first.id, first.reservation_id
    except Repeated as earlier:
        server_id, reservation_id = earlier.answer["id"], earlier.answer["reservation_id"]
        once = {}
    if fields.is_true(given.get("return_reservation_id", False)):
        return Reply({"reservation_id": reservation_id})
    links = wire.links(request, "servers", server_id)
    server = {"id": server_id, "links": links, "OS-DCF:diskConfig": views.disk_config(asked.labels)}
    return Reply({"server": server | once}, {"Location": links[0]["href"]})


def _parse(request: Request, given: Json, admin_pass: str | None) -> CreateRequest:
    min_count = int(given.get("min_count", 1))
    max_count = int(given.get("max_count", min_count))
    if min_count > max_count:
        raise bad_field("server.min_count", "no more than max_count")
    if max_count > 1 and "hostname" in given:
        raise bad_field("server.hostname", "left out when max_count is more than 1")
    image_id = given["imageRef"].lower()
    if any(disk["uuid"].lower() != image_id for disk in given.get("block_device_mapping_v2", ())):
        raise bad_field("server.block_device_mapping_v2[0].uuid", "the same as imageRef")
    hints = _given_hints(request.body)
    zone, *after_zone = given.get("availability_zone", "").split(":")
    host, terms = _host(request, given, after_zone), None
    if not hints.keys().isdisjoint(TERMS):
        request.require(LEASE_RULE)
        terms = terms_of(request, hints)
    if terms and min_count != max_count:
        raise bad_field(
            "server.min_count",
            "the same as max_count with the hint start, duration or preemptible, "
            "since a lease is all or none",
        )
    return CreateRequest(
        caller=request.caller,
        name=given["name"],
        flavor_id=str(given["flavorRef"]).rpartition("/")[2],  # an id, or the flavor's URL
        image_id=image_id,
        min_count=min_count,
        max_count=max_count,
        group_id=hints.get("group", "").lower() or None,
        availability_zone=zone or None,
        hints=Hints(
            host=host,
            same_host=_ids(hints.get("same_host", [])),
            different_host=_ids(hints.get("different_host", [])),
            custom={name: _values(hints[name]) for name in hints if name not in _SERVED_HINTS},
        ),
        terms=terms,
        keeps_errors=terms is not None,
        networks=_networks(request, given.get("networks"), max_count),
        auto_allocates=given.get("networks") == "auto",
        security_groups=tuple(group["name"] for group in given.get("security_groups", ())),
        key_name=given.get("key_name"),
        user_data=labels.decoded(given.get("user_data"), "server.user_data"),
        admin_pass=admin_pass,
        hostname=given.get("hostname"),
        labels=Labels(**labels.edit_of(given).labels),
        tags=tuple(given.get("tags", ())),
        request_key=request.idempotency_key(),
    )


def terms_of(request: Request, given: Json) -> Terms:
    """A start that is past is refused later, once the request is known to be no repeat."""
    kind, start = read_start(given.get("start", "now"), request.now)
    return Terms(
        kind=kind,
        start=start,
        duration=read_duration(str(given.get("duration", "unlimited"))),
        preemptible=read_yes_no(str(given.get("preemptible", "no"))),
        limited=not request.may(_BEYOND_LIMITS_RULE),
    )


def _host(request: Request, server: Json, after_zone: list[str]) -> str | None:
    """A host is its own one node, so every way to name it must give the same name."""
    forced = {name for name in after_zone if name}
    requested = {server[key] for key in ("host", "hypervisor_hostname") if key in server}
    if forced:
        request.require(_FORCED_HOST_RULE)
    if requested:
        request.require(HOST_RULE)
    if forced and requested:
        raise bad_field(
            "server.availability_zone", "a zone alone when host or hypervisor_hostname is given"
        )
    if len(forced) > 1:
        raise bad_field("server.availability_zone", "ZONE:HOST:NODE with NODE the same as HOST")
    if len(requested) > 1:
        raise bad_field("server.hypervisor_hostname", "the same as host")
    return next(iter(forced | requested), None)


def _given_hints(body: Json) -> Json:
    given: list[Json] = [body[key] for key in _HINT_KEYS if key in body]
    if len(given) > 1 and given[0] != given[1]:
        raise bad_field(_HINT_KEYS[1], f"left out when {_HINT_KEYS[0]} is given")
    return given[0] if given else {}


def _values(hint: str | list[str]) -> tuple[str, ...]:
    return (hint,) if isinstance(hint, str) else tuple(hint)


def _ids(hint: str | list[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(value.lower() for value in _values(hint)))


def _networks(
    request: Request, asked: str | list[Json] | None, max_count: int
) -> tuple[NicRequest, ...] | None:
    if asked == "none":
        return ()
    if asked:
        request.require(NETWORK_RULE)
    if isinstance(asked, str) or not asked:
        return None
    nics = tuple(_nic(each, f"server.networks[{n}]", max_count) for n, each in enumerate(asked))
    if len(ids := [nic.port_id for nic in nics if nic.port_id]) > len(set(ids)):
        raise bad_field("server.networks", "a list that has no port twice")
    return nics


def _nic(given: Json, field: str, max_count: int) -> NicRequest:
    network_id, port_id = ((given.get(key) or "").lower() or None for key in ("uuid", "port"))
    if not (network_id or port_id):
        raise bad_field(f"{field}.uuid", "given, unless port is")
    for key in ("fixed_ip", "port"):
        if given.get(key) and max_count > 1:
            raise bad_field(f"{field}.{key}", "left out when max_count is more than 1")
    if port_id and "fixed_ip" in given:
        raise bad_field(f"{field}.fixed_ip", "left out when port is given")
    text = given.get("fixed_ip")
    return NicRequest(
        network_id, parse_address(f"{field}.fixed_ip", text) if text else None, port_id
    )


ROUTES = [
    Route(
        "POST",
        "/servers",
        CREATE_RULE,
        create,
        status=202,
        body=_schema,
        idempotent=True,
        load=Load.BATCHED,
    )
]
