"""Subnet pools."""

from conductor.api.framework import fields
from conductor.api.network.attributes import ADDRESS, NAME, Attribute
from conductor.api.network.collection import Collection
from conductor.networking.subnet_pools import SUBNET_POOLS
from conductor.policy import ADMIN

MOST_PREFIXES = 100

_LENGTH = fields.integer(0, 128)
_NO_SCOPE = {"type": "null", "description": "null, since Hostler has no address scopes"}

COLLECTION = Collection(
    SUBNET_POOLS,
    [
        NAME,
        Attribute("prefixes", fields.array(ADDRESS, MOST_PREFIXES, 1), required=True),
        Attribute("ip_version"),
        Attribute("min_prefixlen", _LENGTH),
        Attribute("default_prefixlen", _LENGTH),
        Attribute("max_prefixlen", _LENGTH),
        Attribute("default_quota", fields.nullable(fields.integer())),
        Attribute("shared", fields.BOOLEAN, update=False, set_by=ADMIN),
        Attribute("is_default", fields.BOOLEAN, set_by=ADMIN),
        Attribute("address_scope_id", _NO_SCOPE, constant=None),
    ],
)

ROUTES = COLLECTION.routes()
