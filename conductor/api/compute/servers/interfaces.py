"""A server's interfaces, and the old actions that add and remove a fixed IP."""

from conductor.api.compute.servers import create
from conductor.api.framework import fields
from conductor.api.framework.limiter import Load
from conductor.api.framework.routes import Json, Request, Route, action
from conductor.policy import MEMBER, READER, family
from conductor.servers import attachments, fixed_ips
from conductor.servers.attachments import Interface
from conductor.servers.networks import NicRequest, SeveralNetworks, UnknownNetwork
from hostler.model.errors import Invalid, NotFound, bad_field
from hostler.model.networking.addresses import parse_address

_ATTACHMENT = fields.record(
    {
        "net_id": fields.UUID,
        "port_id": fields.UUID,
        "fixed_ips": fields.array(
            fields.record({"ip_address": create.ADDRESS}, ["ip_address"]), most=1
        ),
    },
    unsupported={"tag": "device tags"},
)


def index(request: Request, server_id: str) -> Json:
    found = attachments.of_server(request, server_id)
    return {"interfaceAttachments": [_view(request, interface) for interface in found]}


def show(request: Request, server_id: str, port_id: str) -> Json:
    return {"interfaceAttachment": _view(request, attachments.get(request, server_id, port_id))}


def attach(request: Request, server_id: str) -> Json:
    """Its refusals have other statuses than a create's, as in Nova."""
    try:
        interface = attachments.attach(request, server_id, _asked(request.body))
    except SeveralNetworks as refusal:
        raise Invalid(str(refusal)) from None
    except UnknownNetwork as refusal:
        raise NotFound(str(refusal)) from None
    return {"interfaceAttachment": _view(request, interface)}


def add_fixed_ip(request: Request, server_id: str) -> None:
    fixed_ips.add(request, server_id, request.body["addFixedIp"]["networkId"].lower())


def remove_fixed_ip(request: Request, server_id: str) -> None:
    address = parse_address("removeFixedIp.address", request.body["removeFixedIp"]["address"])
    fixed_ips.remove(request, server_id, str(address))


def _asked(body: Json) -> NicRequest | None:
    given = body.get("interfaceAttachment", {})
    network_id, port_id = (given.get(key, "").lower() or None for key in ("net_id", "port_id"))
    text = next((each["ip_address"] for each in given.get("fixed_ips", ())), None)
    if network_id and port_id:
        raise bad_field("interfaceAttachment.net_id", "left out when port_id is given")
    if text and not network_id:
        raise bad_field("interfaceAttachment.net_id", "given with fixed_ips")
    address = parse_address("interfaceAttachment.fixed_ips", text) if text else None
    return NicRequest(network_id, address, port_id) if network_id or port_id else None


def _view(request: Request, interface: Interface) -> Json:
    port = interface.port
    body: Json = {
        "port_id": port.id,
        "net_id": port.network_id,
        "mac_addr": port.mac_address,
        "port_state": "ACTIVE" if interface.active else "DOWN",
        "fixed_ips": [
            {"subnet_id": fixed.subnet_id, "ip_address": fixed.ip_address}
            for fixed in port.fixed_ips
        ],
    }
    return body | {"tag": None} if request.version >= 70 else body


_rule = family("os_compute_api:os-attach-interfaces")
_multinic = family("os_compute_api:os-multinic")
_SERVER = "/servers/{server_id}"
_ALL = f"{_SERVER}/os-interface"
_ONE = _ALL + "/{port_id}"

ROUTES = [
    Route("GET", _ALL, _rule("list", READER), index, load=Load.SINGLE),
    Route("GET", _ONE, _rule("show", READER), show),
    Route(
        "POST",
        _ALL,
        _rule("create", MEMBER),
        attach,
        body=fields.record({"interfaceAttachment": _ATTACHMENT}),
        load=Load.BATCHED,
    ),
    Route(
        "DELETE", _ONE, _rule("delete", MEMBER), attachments.detach, status=202, load=Load.BATCHED
    ),
    action(
        _SERVER,
        "addFixedIp",
        _multinic("add", MEMBER),
        add_fixed_ip,
        fields.record({"networkId": fields.UUID}, ["networkId"]),
        status=202,
        until=43,
    ),
    action(
        _SERVER,
        "removeFixedIp",
        _multinic("remove", MEMBER),
        remove_fixed_ip,
        fields.record({"address": create.ADDRESS}, ["address"]),
        status=202,
        until=43,
    ),
]
