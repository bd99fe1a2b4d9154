"""Floating IPs."""

from conductor.api.framework import fields
from conductor.api.network.attributes import ID, Attribute
from conductor.api.network.collection import Collection
from conductor.networking.floating_ips import FLOATING_IPS
from conductor.policy import MANAGER, MEMBER

# Some clients send an empty string for none.
_OPTIONAL = fields.nullable(fields.text(0, 64))

COLLECTION = Collection(
    FLOATING_IPS,
    [
        Attribute("floating_network_id", ID, required=True, update=False),
        Attribute("floating_ip_address", _OPTIONAL, update=False, set_by=MANAGER),
        Attribute("subnet_id", _OPTIONAL, update=False, shown=False, set_by=MEMBER),
        Attribute("port_id", _OPTIONAL),
        Attribute("fixed_ip_address", _OPTIONAL),
        Attribute("router_id"),
        Attribute("status"),
        Attribute("port_details"),
    ],
    unsupported={
        "dns_domain": "DNS integration",
        "dns_name": "DNS integration",
        "qos_policy_id": "QoS policies",
    },
)

ROUTES = COLLECTION.routes()
