"""Routers."""

from conductor.api.framework import fields
from conductor.api.framework.fields import array, nullable, record
from conductor.api.framework.routes import Handler, Json, Request, Route
from conductor.api.network.attributes import ADDRESS, ID, NAME, Attribute
from conductor.api.network.collection import Collection
from conductor.networking import router_interfaces, routers
from conductor.policy import ADMIN, MEMBER, define
from hostler.model.errors import Invalid

MOST_EXTERNAL_FIXED_IPS = 8

_FIXED_IPS = array(record({"subnet_id": ID, "ip_address": ADDRESS}), MOST_EXTERNAL_FIXED_IPS)
_GATEWAY = record(
    {"network_id": ID, "enable_snat": fields.BOOLEAN, "external_fixed_ips": nullable(_FIXED_IPS)},
    unsupported={"qos_policy_id": "QoS policies"},
)
_ROUTE = record({"destination": ADDRESS, "nexthop": ADDRESS}, ["destination", "nexthop"])
_ROUTES = nullable(array(_ROUTE, routers.MOST_ROUTES))
_INTERFACE = record({"subnet_id": nullable(ID), "port_id": nullable(ID)})
_EXTRA_ROUTES = fields.wrapped("router", fields.wrapped("routes", _ROUTES))

COLLECTION = Collection(
    routers.ROUTERS,
    [
        NAME,
        Attribute("admin_state_up", fields.BOOLEAN),
        Attribute("status", constant="ACTIVE"),
        Attribute(routers.GATEWAY, nullable(_GATEWAY), set_by=MEMBER),
        Attribute("routes", _ROUTES, create=False),
        Attribute("distributed", fields.BOOLEAN, set_by=ADMIN, seen_by=ADMIN),
        Attribute("ha", fields.BOOLEAN, set_by=ADMIN, seen_by=ADMIN),
        Attribute("availability_zones", constant=()),
        Attribute("availability_zone_hints", array({}, 0), constant=(), update=False),
    ],
    unsupported={
        "flavor_id": "flavors of routers",
        "external_gateways": "routers with several gateways",
        "enable_ndp_proxy": "NDP proxies",
    },
)


def add_interface(request: Request, router_id: str) -> Json:
    subnet_id, port_id = _named(request)
    if subnet_id and port_id:
        raise Invalid("Only one of subnet_id and port_id may be given.")
    add = router_interfaces.add_by_port if port_id else router_interfaces.add_by_subnet
    return _interface_view(add(request, router_id, port_id or subnet_id))


def remove_interface(request: Request, router_id: str) -> Json:
    return _interface_view(router_interfaces.remove(request, router_id, *_named(request)))


def add_routes(request: Request, router_id: str) -> Json:
    given = request.body["router"]["routes"]
    return COLLECTION.reply(request, routers.add_routes(request, router_id, given))


def remove_routes(request: Request, router_id: str) -> Json:
    given = request.body["router"]["routes"]
    return COLLECTION.reply(request, routers.remove_routes(request, router_id, given))


def _named(request: Request) -> tuple[str, str]:
    if not any(request.body.values()):
        raise Invalid("Either subnet_id or port_id must be given.")
    return request.body.get("subnet_id") or "", request.body.get("port_id") or ""


def _interface_view(interface: router_interfaces.Interface) -> Json:
    port, subnet_ids = interface
    return {
        "id": port.device_id,
        "project_id": port.project_id,
        "tenant_id": port.project_id,
        "port_id": port.id,
        "network_id": port.network_id,
        "subnet_id": subnet_ids[0],
        "subnet_ids": subnet_ids,
    }


def _action(name: str, handler: Handler, body: fields.Schema) -> Route:
    return Route(
        "PUT", f"{COLLECTION.member_path}/{name}", define(name, MEMBER), handler, body=body
    )


ROUTES = [
    *COLLECTION.routes(),
    _action("add_router_interface", add_interface, _INTERFACE),
    _action("remove_router_interface", remove_interface, _INTERFACE),
    _action("add_extraroutes", add_routes, _EXTRA_ROUTES),
    _action("remove_extraroutes", remove_routes, _EXTRA_ROUTES),
]
