"""Security groups in Nova's older form, which shows only the rules for what comes in."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from itertools import islice

from conductor.api.framework import fields, paging
from conductor.api.framework.routes import Json, Request, Route, action
from conductor.networking import common, proxy, security_groups
from conductor.networking.common import Shown, calling
from conductor.networking.security_group_rules import SECURITY_GROUP_RULES as RULES
from conductor.networking.security_groups import SECURITY_GROUPS as GROUPS
from conductor.policy import MEMBER, READER, family
from hostler.model.errors import Conflict, Invalid
from hostler.model.networking import protocols
from hostler.model.networking.security_groups import (
    Direction,
    Ethertype,
    SecurityGroup,
    SecurityGroupRule,
)

_ANY_PORT = -1
_EVERYWHERE = {Ethertype.IPV4: "0.0.0.0/0", Ethertype.IPV6: "::/0"}
_GROUP = {"name": fields.text(1), "description": fields.text()}
_PORT = fields.nullable(fields.integer(_ANY_PORT, 65535))
_RULE = {
    "parent_group_id": fields.UUID,
    "ip_protocol": fields.nullable(fields.text(1, 16)),
    "from_port": _PORT,
    "to_port": _PORT,
    "cidr": fields.nullable(fields.text()),
    "group_id": fields.nullable(fields.UUID),
}


def index(request: Request) -> Json:
    return security_groups.with_default(request, request.caller.project_id, partial(_page, request))


def _page(request: Request) -> Json:
    query = request.query
    marker = query.text("marker") or None
    found = proxy.search(request, GROUPS, marker, all_projects="all_tenants" in query)
    offset = 0 if marker else query.integer("offset") or 0
    views = _views(request, islice(found, offset, None))
    return paging.listing(request, "security_groups", paging.by_id(views))


def of_server(request: Request, server_id: str) -> Json:
    found = common.with_details(request, GROUPS, proxy.groups_of(request, server_id))
    return {"security_groups": list(_views(request, found))}


def show(request: Request, group_id: str) -> Json:
    return _reply(request, common.get(calling(request, "get", GROUPS), GROUPS, group_id))


def create(request: Request) -> Json:
    wanted = request.body["security_group"] | {"project_id": request.caller.project_id}
    with _conflicts_as_invalid():
        (group,) = common.create(calling(request, "create", GROUPS), GROUPS, [wanted])
    return _reply(request, group)


def update(request: Request, group_id: str) -> Json:
    caller, changes = calling(request, "update", GROUPS), request.body["security_group"]
    with _conflicts_as_invalid():
        return _reply(request, common.update(caller, GROUPS, group_id, changes, {}, None))


def delete(request: Request, group_id: str) -> None:
    with _conflicts_as_invalid():
        common.delete(calling(request, "delete", GROUPS), GROUPS, group_id, None)


def create_rule(request: Request) -> Json:
    given = request.body["security_group_rule"]
    cidr = given.get("cidr")
    wanted = {
        "project_id": request.caller.project_id,
        "security_group_id": given["parent_group_id"],
        "direction": Direction.INGRESS,
        "ethertype": Ethertype.IPV6 if ":" in (cidr or "") else Ethertype.IPV4,
        "protocol": given.get("ip_protocol"),
        "port_range_min": _port(given.get("from_port")),
        "port_range_max": _port(given.get("to_port")),
        "remote_ip_prefix": cidr,
        "remote_group_id": given.get("group_id"),
    }
    # Left out, they must not open every port to the world.
    stated = (given.get(name) is not None for name in ("ip_protocol", "from_port", "to_port"))
    if not (given.get("group_id") or all(stated)):
        raise Invalid("A rule with no group_id needs ip_protocol, from_port and to_port.")
    with _conflicts_as_invalid():
        (rule,) = common.create(calling(request, "create", RULES), RULES, [wanted])
    return {"security_group_rule": _rule_view(rule, partial(proxy.name_of, request, GROUPS))}


def delete_rule(request: Request, rule_id: str) -> None:
    common.delete(calling(request, "delete", RULES), RULES, rule_id, None)


def add_to_server(request: Request, server_id: str) -> None:
    proxy.add_group(request, server_id, request.body["addSecurityGroup"]["name"])


def remove_from_server(request: Request, server_id: str) -> None:
    proxy.remove_group(request, server_id, request.body["removeSecurityGroup"]["name"])


@contextmanager
def _conflicts_as_invalid() -> Iterator[None]:
    """Nova answers 400 where Neutron answers 409."""
    try:
        yield
    except Conflict as error:
        raise Invalid(str(error)) from None


def _port(given: int | str | None) -> int | None:
    return None if given is None or int(given) == _ANY_PORT else int(given)


def _reply(request: Request, group: SecurityGroup) -> Json:
    return {"security_group": next(_views(request, common.with_details(request, GROUPS, [group])))}


def _views(request: Request, found: Iterable[Shown[SecurityGroup]]) -> Iterator[Json]:
    name_of = cache(partial(proxy.name_of, request, GROUPS))
    for group, details in found:
        rules = (r for r in details["security_group_rules"] if r.direction is Direction.INGRESS)
        yield {
            "id": group.id,
            "name": group.name,
            "description": group.description,
            "tenant_id": group.project_id,
            "rules": [_rule_view(rule, name_of) for rule in rules],
        }


def _rule_view(rule: SecurityGroupRule, name_of: Callable[[str], str]) -> Json:
    least, most = rule.port_range_min, rule.port_range_max
    if rule.protocol and least is None and rule.protocol_number in protocols.WITH_PORTS:
        least, most = protocols.ALL_PORTS
    elif rule.protocol:
        least, most = (_ANY_PORT if each is None else each for each in (least, most))
    remote, cidr = rule.remote_group_id, rule.remote_ip_prefix or _EVERYWHERE[rule.ethertype]
    return {
        "id": rule.id,
        "parent_group_id": rule.security_group_id,
        "ip_protocol": rule.protocol,
        "from_port": least,
        "to_port": most,
        "group": {"name": name_of(remote), "tenant_id": rule.project_id} if remote else {},
        "ip_range": {} if remote else {"cidr": cidr},
    }


_rule = family("os_compute_api:os-security-groups")
_old = partial(Route, until=35, tolerant=True)
_ALL, _ONE = "/os-security-groups", "/os-security-groups/{group_id}"
_RULES, _SERVER = "/os-security-group-rules", "/servers/{server_id}"
_QUERY = (*paging.PARAMETERS, "offset", "all_tenants")
_NEW_GROUP = fields.wrapped("security_group", fields.record(_GROUP, ["name"]))
_CHANGES = fields.wrapped("security_group", fields.record(_GROUP))
_NEW_RULE = fields.wrapped("security_group_rule", fields.record(_RULE, ["parent_group_id"]))
_NAMED = fields.wrapped("name", fields.text(1))

ROUTES = [
    _old("GET", _ALL, _rule("get", READER), index, query=_QUERY),
    _old("POST", _ALL, _rule("create", MEMBER), create, body=_NEW_GROUP),
    _old("GET", _ONE, _rule("show", READER), show),
    _old("PUT", _ONE, _rule("update", MEMBER), update, body=_CHANGES),
    _old("DELETE", _ONE, _rule("delete", MEMBER), delete, status=202),
    _old("POST", _RULES, _rule("rule:create", MEMBER), create_rule, body=_NEW_RULE),
    _old("DELETE", f"{_RULES}/{{rule_id}}", _rule("rule:delete", MEMBER), delete_rule, status=202),
    Route("GET", _SERVER + _ALL, _rule("list", READER), of_server, tolerant=True),
    action(_SERVER, "addSecurityGroup", _rule("add", MEMBER), add_to_server, _NAMED, status=202),
    action(
        _SERVER,
        "removeSecurityGroup",
        _rule("remove", MEMBER),
        remove_from_server,
        _NAMED,
        status=202,
    ),
]
