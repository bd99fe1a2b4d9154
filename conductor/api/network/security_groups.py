"""Security groups and their rules."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from conductor.api.framework import fields
from conductor.api.framework.routes import Json, Request
from conductor.api.network.attributes import ID, NAME, Attribute
from conductor.api.network.collection import Collection
from conductor.networking import security_group_rules, security_groups
from hostler.model.networking.security_groups import Direction, SecurityGroup

_STATEFUL = {
    "type": ["boolean", "string"],
    "enum": [True, *fields.TRUE_WORDS],
    "description": "true, since Hostler does not support stateless security groups",
}
_NO_ADDRESS_GROUP = {"type": "null", "description": "null, since Hostler has no address groups"}
_ETHERTYPE = fields.matching("[Ii][Pp][Vv][46]", "IPv4 or IPv6")
_PROTOCOL = {"type": ["string", "integer", "null"], "description": "a name or a number"}
# What it may be depends on the protocol.
_PORT = fields.nullable(fields.integer(-fields.MOST_INTEGER)) | {"description": "an integer"}

RULES = Collection(
    security_group_rules.SECURITY_GROUP_RULES,
    [
        Attribute("security_group_id", ID, required=True),
        Attribute("direction", fields.choice(*Direction), required=True),
        Attribute("ethertype", _ETHERTYPE),
        Attribute("protocol", _PROTOCOL),
        Attribute("port_range_min", _PORT),
        Attribute("port_range_max", _PORT),
        Attribute("remote_ip_prefix", fields.nullable(fields.text())),
        Attribute("remote_group_id", fields.nullable(ID)),
        Attribute("remote_address_group_id", _NO_ADDRESS_GROUP, constant=None),
        Attribute("normalized_cidr"),
        Attribute("belongs_to_default_sg"),
    ],
)


class _Groups(Collection[SecurityGroup]):
    def index(self, request: Request) -> Json:
        named = [*request.query.texts("project_id"), *request.query.texts("tenant_id")]
        project_id = next(iter(named), request.caller.project_id)
        return security_groups.with_default(request, project_id, partial(super().index, request))

    def view(self, request: Request, resource: SecurityGroup, details: Mapping[str, Any]) -> Json:
        rules = [
            RULES.view(request, rule, security_group_rules.details_of(rule))
            for rule in details["security_group_rules"]
        ]
        return super().view(request, resource, {"security_group_rules": rules})


GROUPS = _Groups(
    security_groups.SECURITY_GROUPS,
    [
        NAME,
        Attribute("stateful", _STATEFUL, constant=True),
        Attribute("shared", constant=False),
        Attribute("security_group_rules"),
    ],
)

ROUTES = [*GROUPS.routes(), *RULES.routes(updatable=False)]
