"""Subnets."""

from conductor.api.framework import fields
from conductor.api.network.attributes import ADDRESS, ID, IP_VERSION, NAME, Attribute
from conductor.api.network.collection import Collection
from conductor.networking.subnets import SUBNETS
from hostler.model.networking.subnets import Ipv6Mode

MOST_ALLOCATION_POOLS, MOST_DNS_SERVERS, MOST_HOST_ROUTES = 32, 5, 20

_MODE = fields.nullable(fields.choice(*Ipv6Mode))


def _pairs(names: tuple[str, str], most: int) -> fields.Schema:
    return fields.nullable(fields.array(fields.record(dict.fromkeys(names, ADDRESS), names), most))


COLLECTION = Collection(
    SUBNETS,
    [
        NAME,
        Attribute("network_id", ID, required=True, update=False),
        Attribute("ip_version", IP_VERSION, required=True, update=False),
        Attribute("cidr", fields.nullable(ADDRESS), update=False),
        Attribute("gateway_ip", fields.nullable(ADDRESS)),
        Attribute("allocation_pools", _pairs(("start", "end"), MOST_ALLOCATION_POOLS)),
        Attribute("enable_dhcp", fields.BOOLEAN),
        Attribute("dns_nameservers", fields.nullable(fields.array(ADDRESS, MOST_DNS_SERVERS))),
        Attribute("host_routes", _pairs(("destination", "nexthop"), MOST_HOST_ROUTES)),
        Attribute("ipv6_address_mode", _MODE, update=False),
        Attribute("ipv6_ra_mode", _MODE, update=False),
        Attribute("subnetpool_id", fields.nullable(ID), update=False),
        Attribute("use_default_subnetpool", fields.BOOLEAN, update=False, shown=False),
        Attribute("prefixlen", fields.integer(0, 128), update=False, shown=False),
        Attribute("shared", fields.BOOLEAN, create=False, update=False),
        Attribute("router:external", fields.BOOLEAN, field="external", create=False, update=False),
        # The command-line client sends an empty list with every change.
        Attribute("service_types", fields.array({}, 0), constant=()),
    ],
    unsupported={
        "segment_id": "networks of several segments",
        "dns_publish_fixed_ip": "DNS integration",
    },
)

ROUTES = COLLECTION.routes()
