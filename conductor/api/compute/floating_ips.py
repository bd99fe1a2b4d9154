"""Floating IPs in Nova's older form, in which an external network is a pool."""

from collections.abc import Iterable, Iterator
from functools import cache, partial

from conductor.api.framework import fields, paging
from conductor.api.framework.routes import Json, Request, Route, action
from conductor.networking import common, proxy
from conductor.networking.common import Shown, calling
from conductor.networking.floating_ips import FLOATING_IPS
from conductor.networking.networks import NETWORKS
from conductor.policy import MEMBER, READER, define, family
from hostler.model.networking.routers import FloatingIp


def index(request: Request) -> Json:
    found = proxy.search(request, FLOATING_IPS, request.query.text("marker") or None)
    entries = paging.by_id(_views(request, found))
    return paging.listing(request, "floating_ips", entries, paged=False)


def show(request: Request, floatingip_id: str) -> Json:
    caller = calling(request, "get", FLOATING_IPS)
    return _reply(request, common.get(caller, FLOATING_IPS, floatingip_id))


def create(request: Request) -> Json:
    caller = calling(request, "create", FLOATING_IPS)
    network = proxy.pool(caller, (request.body or {}).get("pool"))
    wanted = {"project_id": request.caller.project_id, "floating_network_id": network.id}
    return _reply(request, common.create(caller, FLOATING_IPS, [wanted])[0])


def delete(request: Request, floatingip_id: str) -> None:
    common.delete(calling(request, "delete", FLOATING_IPS), FLOATING_IPS, floatingip_id, None)


def list_pools(request: Request) -> Json:
    return {"floating_ip_pools": [{"name": each.name or each.id} for each in proxy.pools(request)]}


def add_to_server(request: Request, server_id: str) -> None:
    given = request.body["addFloatingIp"]
    proxy.add_floating_ip(request, server_id, given["address"], given.get("fixed_address"))


def remove_from_server(request: Request, server_id: str) -> None:
    proxy.remove_floating_ip(request, server_id, request.body["removeFloatingIp"]["address"])


def _reply(request: Request, floating: FloatingIp) -> Json:
    shown = common.with_details(request, FLOATING_IPS, [floating])
    return {"floating_ip": next(_views(request, shown))}


def _views(request: Request, found: Iterable[Shown[FloatingIp]]) -> Iterator[Json]:
    name_of = cache(partial(proxy.name_of, request, NETWORKS))
    for floating, details in found:
        yield {
            "id": floating.id,
            "ip": floating.floating_ip_address,
            "pool": name_of(floating.floating_network_id),
            "fixed_ip": floating.fixed_ip_address,
            "instance_id": (details["port_details"] or {}).get("device_id") or None,
        }


_rule = family("os_compute_api:os-floating-ips")
_old = partial(Route, until=35, tolerant=True)
_old_action = partial(action, "/servers/{server_id}", until=43, status=202)
_ALL, _ONE = "/os-floating-ips", "/os-floating-ips/{floatingip_id}"
_POOLS_RULE = define("os_compute_api:os-floating-ip-pools", READER)
_ADDRESS = fields.text(1, 64)
_NEW = fields.nullable(fields.record({"pool": fields.nullable(fields.text())}))
_ADD = fields.record({"address": _ADDRESS, "fixed_address": _ADDRESS}, ["address"])
_REMOVE = fields.wrapped("address", _ADDRESS)

ROUTES = [
    _old("GET", _ALL, _rule("list", READER), index, query=["marker"]),
    _old("POST", _ALL, _rule("create", MEMBER), create, body=_NEW),
    _old("GET", _ONE, _rule("show", READER), show),
    _old("DELETE", _ONE, _rule("delete", MEMBER), delete, status=202),
    _old("GET", "/os-floating-ip-pools", _POOLS_RULE, list_pools),
    _old_action("addFloatingIp", _rule("add", MEMBER), add_to_server, _ADD),
    _old_action("removeFloatingIp", _rule("remove", MEMBER), remove_from_server, _REMOVE),
]
