"""The APIs. Each serves the `ROUTES` of every module in its package."""

import importlib
import pkgutil
from types import ModuleType

from conductor.api import compute, identity, image, network
from conductor.api.compute import versions
from conductor.api.framework import faults
from conductor.api.framework.routes import Api, Route

# What OpenStack serves and Hostler does not, by path segment or action, for a refusal to name.

_NOT_IN_COMPUTE = {
    "nova-network; use the Networking API": (
        "os-virtual-interfaces os-fixed-ips os-floating-ips-bulk os-floating-ip-dns os-fping "
        "os-cloudpipe"
    ),
    "changing the network settings inside a guest": "resetNetwork injectNetworkInfo",
    "default rules for security groups": "os-security-group-default-rules",
    "volumes": "os-volumes os-volume_attachments os-volumes_boot",
    "snapshots of volumes": "os-snapshots os-assisted-volume-snapshots",
    "graphical or serial consoles": (
        "consoles remote-consoles os-console-auth-tokens os-getVNCConsole os-getSPICEConsole "
        "os-getRDPConsole os-getSerialConsole"
    ),
    "reading or changing a guest's password": "os-server-password changePassword",
    "crash dumps": "trigger_crash_dump",
    "external server events": "os-server-external-events",
    "bare metal nodes": "os-baremetal-nodes",
    "API extensions": "extensions",
    "caching images on an aggregate's hosts": "images",
}
_NOT_IN_IDENTITY = {
    "inherited roles": "OS-INHERIT",
    "trusts": "OS-TRUST",
    "roles on the system": "system",
}
_NOT_IN_IMAGE = {
    "importing images; upload the file": "import stage tasks",
    "a choice of image stores": "locations stores",
    "metadata definitions": "metadefs",
}
_NOT_IN_NETWORK = {
    "network agents": "agents dhcp-agents l3-agents",
    "address groups": "address-groups",
    "address scopes": "address-scopes",
    "availability zones of networks": "availability_zones",
    "templates of security group rules": "default-security-group-rules",
    "dynamic routing": "bgp-speakers bgp-peers bgpvpn",
    "firewalls other than security groups": "fw fwaas",
    "flavors of routers": "flavors service_profiles",
    "load balancers": "lb lbaas",
    "local IPs": "local_ips",
    "logging or mirroring traffic": "log taas",
    "metering": "metering",
    "NDP proxies": "ndp_proxies",
    "counting a network's free addresses": "network-ip-availabilities",
    "port forwarding": "port_forwardings conntrack_helpers",
    "QoS policies": "qos",
    "segments": "segments network_segment_ranges",
    "service function chains": "sfc",
    "trunks": "trunks",
    "VPNs": "vpn",
}


def _routes_in(package: ModuleType) -> list[Route]:
    found = pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
    modules = [importlib.import_module(each.name) for each in found]
    return [route for module in modules for route in getattr(module, "ROUTES", ())]


COMPUTE = Api(
    "/compute/v2.1",
    _routes_in(compute),
    faults.compute_shape,
    _NOT_IN_COMPUTE.items(),
    microversioned=True,
)
IDENTITY = Api("/identity", _routes_in(identity), faults.identity_shape, _NOT_IN_IDENTITY.items())
NO_IDENTITY = Api(
    "/identity",
    (),
    faults.identity_shape,
    [("its own Identity API while [api] auth_strategy is keystone", "identity")],
)
NETWORK = Api(
    "/network",
    _routes_in(network),
    faults.network_shape,
    _NOT_IN_NETWORK.items(),
    over_quota_status=409,
    unsupported_status=404,  # as for an extension that Neutron lacks, which clients pass over
)

# A path belongs to the first API whose prefix it has.
APIS = (
    COMPUTE,
    Api("/compute", versions.DISCOVERY_ROUTES, faults.compute_shape),
    IDENTITY,
    Api("/image", _routes_in(image), faults.image_shape, _NOT_IN_IMAGE.items(), exact_paths=True),
    NETWORK,
    Api("", (), faults.compute_shape),
)
