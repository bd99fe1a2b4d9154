"""Routers, their gateways and their extra routes."""

from collections.abc import Iterable, Mapping, Sequence
from ipaddress import ip_address, ip_network

from msgspec.structs import replace

from conductor.context import Context
from conductor.networking import common, external_networks
from conductor.networking.allocation import IpRequest
from conductor.networking.common import Fields, Kind
from conductor.networking.ports import difference, ip_requests
from conductor.networking.router_ports import RouterPorts
from conductor.policy import ADMIN, MEMBER, define
from hostler.ledger.networking import ports, resources
from hostler.ledger.session import Reader, Transaction
from hostler.model.errors import Conflict, Invalid, bad_field
from hostler.model.networking.ports import ROUTER_GATEWAY, Port
from hostler.model.networking.routers import Router
from hostler.model.networking.subnets import StaticRoute, parse_route

MOST_ROUTES = 100
GATEWAY = "external_gateway_info"
# A gateway is on one chassis at a time, and fails over to another.
_MODES = {"distributed": False, "ha": True}

for _verb in ("create", "update"):
    define(f"{_verb}_router:{GATEWAY}:network_id", MEMBER)
    define(f"{_verb}_router:{GATEWAY}:enable_snat", ADMIN)
    define(f"{_verb}_router:{GATEWAY}:external_fixed_ips", ADMIN)


def add_routes(context: Context, router_id: str, given: Iterable[Fields] | None) -> Router:
    """One that it has already is no error, so that clients need not read the list first."""
    with common.changing(context, ROUTERS, router_id) as (tx, stored):
        return _save(tx, stored, tuple(dict.fromkeys([*stored.routes, *_routes(given)])))


def remove_routes(context: Context, router_id: str, given: Iterable[Fields] | None) -> Router:
    unwanted = set(_routes(given))
    with common.changing(context, ROUTERS, router_id) as (tx, stored):
        return _save(tx, stored, tuple(each for each in stored.routes if each not in unwanted))


def _create(context: Context, tx: Transaction, fields: Fields) -> Router:
    _refuse_modes(fields)
    info = fields.pop(GATEWAY, None)
    router = _with_gateway(context, tx, Router(**fields), info)
    resources.routers.add(tx, [router])
    return router


def _update(context: Context, tx: Transaction, stored: Router, changes: Fields) -> Router:
    _refuse_modes(changes)
    routes = _routes(changes.pop("routes")) if "routes" in changes else stored.routes
    if GATEWAY in changes:
        stored = _with_gateway(context, tx, stored, changes.pop(GATEWAY))
    return _save(tx, replace(stored, **changes), routes)


def _delete(context: Context, tx: Transaction, stored: Router) -> None:
    attached = RouterPorts(tx, stored.id)
    if attached.interfaces:
        raise Conflict(
            f"Router {stored.id} still has ports, such as {attached.interfaces[0].id}. Remove its "
            "interfaces first."
        ).named("RouterInUse")
    ports.delete(tx, [attached.gateway] if attached.gateway else [])
    resources.routers.delete(tx, [stored])


def _refuse_modes(fields: Fields) -> None:
    for name, value in _MODES.items():
        if fields.pop(name, value) != value:
            raise bad_field(name, f"{str(value).lower()}, as it is for every router")


def _routes(given: Iterable[Fields] | None) -> tuple[StaticRoute, ...]:
    routes = tuple(parse_route("routes", each) for each in given or ())
    if any(ip_network(r.destination).version != ip_address(r.nexthop).version for r in routes):
        raise bad_field("routes", "a list in which a destination and its nexthop have one version")
    if len(set(routes)) < len(routes):
        raise bad_field("routes", "free of duplicates")
    return routes


def _save(tx: Transaction, router: Router, routes: tuple[StaticRoute, ...]) -> Router:
    if len(routes) > MOST_ROUTES:
        raise Invalid(f"A router may have at most {MOST_ROUTES} routes.")
    if routes and (route := RouterPorts(tx, router.id).unusable(routes)):
        raise Invalid(
            f"The route to {route.destination} needs its nexthop {route.nexthop} to be on a "
            "subnet of the router, and not to be the router's own address."
        ).named("InvalidRoutes")
    return common.revise(tx, resources.routers, router, routes=routes)


def _with_gateway(context: Context, tx: Transaction, router: Router, info: Fields | None) -> Router:
    """It writes the gateway's port. To repeat what the router has needs no right."""
    old = resources.ports.get(tx, router.gateway_port_id) if router.gateway_port_id else None
    info = info or {}
    if info and "network_id" not in info:
        raise bad_field(f"{GATEWAY}.network_id", "given")
    if old and old.network_id != info.get("network_id"):
        _remove_gateway(tx, router, old)
        old = None
    if not info:
        return replace(router, gateway_port_id=None, enable_snat=True)

    def require(name: str) -> None:
        context.require(f"{context.rule}:{GATEWAY}:{name}", router.project_id)

    enable_snat = info.get("enable_snat", True)
    if router.enable_snat and not enable_snat:
        require("enable_snat")
    wanted = ip_requests(info.get("external_fixed_ips") or ())
    if old and not (wanted and any(difference(old.fixed_ips, wanted))):
        return replace(router, enable_snat=enable_snat)
    require("network_id")
    if wanted:
        require("external_fixed_ips")
    network = external_networks.find(context, tx, info["network_id"], router.project_id)
    if old:
        wanted = _keeping(old, wanted)
        ports.delete(tx, [old])
    RouterPorts(tx, router.id).require_apart(
        resources.subnets.having(tx, "network_id", [network.id])
    )
    mac = old.mac_address if old else None
    port = external_networks.add_port(
        context, tx, network, wanted or None, ROUTER_GATEWAY, router.id, mac
    )
    return replace(router, gateway_port_id=port.id, enable_snat=enable_snat)


def _keeping(port: Port, wanted: list[IpRequest]) -> list[IpRequest]:
    """The same requests, but that those which the port's addresses meet now name them."""
    unwanted, new = difference(port.fixed_ips, wanted)
    kept = (fixed for fixed in port.fixed_ips if fixed not in unwanted)
    return [*(IpRequest(each.subnet_id, ip_address(each.ip_address)) for each in kept), *new]


def _remove_gateway(tx: Transaction, router: Router, port: Port) -> None:
    if needing := resources.floating_ips.records.page(tx, most=1, router_id=router.id):
        raise Conflict(
            f"The gateway of router {router.id} cannot change, since the floating IP "
            f"{needing[0].floating_ip_address} needs it."
        ).named("RouterExternalGatewayInUseByFloatingIp")
    ports.delete(tx, [port])


def _details(context: Context, db: Reader, some: Sequence[Router]) -> Mapping[str, Fields]:
    gateways = resources.ports.get_many(db, [r.gateway_port_id for r in some if r.gateway_port_id])

    def info(router: Router) -> Fields | None:
        if (port := gateways.get(router.gateway_port_id or "")) is None:
            return None
        return {
            "network_id": port.network_id,
            "enable_snat": router.enable_snat,
            "external_fixed_ips": port.fixed_ips,
        }

    return {router.id: {GATEWAY: info(router), **_MODES} for router in some}


ROUTERS = Kind(
    rows=resources.routers,
    title="Router",
    create=common.one_by_one(_create),
    update=_update,
    delete=_delete,
    details=_details,
)
