"""Networks."""

from functools import partial

from conductor.api.framework import fields
from conductor.api.network.attributes import NAME, Attribute
from conductor.api.network.collection import Collection
from conductor.networking.networks import NETWORKS
from conductor.policy import ADMIN, MEMBER
from hostler.model.networking.networks import NetworkType

_TYPE = fields.choice(NetworkType.GENEVE, NetworkType.FLAT, NetworkType.VLAN)
_PHYSICAL_NETWORK = fields.matching(r"[A-Za-z0-9_.-]+", "1 to 64 letters, digits, _, . or -", 64)
_SEGMENT = {
    "provider:network_type": fields.nullable(_TYPE),
    "provider:physical_network": fields.nullable(_PHYSICAL_NETWORK),
    "provider:segmentation_id": fields.nullable(fields.integer(1, 4094)),
}
# Terraform gives even one segment as a list.
_SEGMENTS = fields.array(fields.record(_SEGMENT), 1) | {"description": "a list of one segment"}
_provider = partial(Attribute, update=False, set_by=ADMIN)

COLLECTION = Collection(
    NETWORKS,
    [
        NAME,
        Attribute("admin_state_up", fields.BOOLEAN),
        Attribute("status", constant="ACTIVE"),
        Attribute("subnets"),
        Attribute("mtu", fields.nullable(fields.integer(0, 65535))),
        Attribute("port_security_enabled", fields.BOOLEAN, set_by=MEMBER),
        Attribute("shared", fields.BOOLEAN, set_by=ADMIN),
        Attribute("router:external", fields.BOOLEAN, field="external", set_by=ADMIN),
        Attribute("is_default", fields.BOOLEAN, set_by=ADMIN),
        *(
            _provider(name, schema, field=name.removeprefix("provider:"), seen_by=ADMIN)
            for name, schema in _SEGMENT.items()
        ),
        _provider("segments", _SEGMENTS, shown=False),
        Attribute("availability_zones", constant=()),
        Attribute("availability_zone_hints", fields.array({}, 0), constant=(), update=False),
    ],
    unsupported={
        "qos_policy_id": "QoS policies",
        "dns_domain": "DNS integration",
        "vlan_transparent": "VLAN transparency",
    },
)

ROUTES = COLLECTION.routes()
