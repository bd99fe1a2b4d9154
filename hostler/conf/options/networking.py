"""Options of the Networking API."""

from oslo_config.cfg import Opt

from hostler.conf import types
from hostler.conf.options.conductor import quota

NETWORKING = [
    Opt(
        "geneve_mtu",
        types.integer(1280, 65535),
        default=1442,
        help="The default and the largest MTU of a Geneve network. Tunnels take 58 bytes of the "
        "MTU between hosts over IPv4, and 78 over IPv6.",
    ),
    Opt(
        "provider_mtu",
        types.integer(1280, 65535),
        default=1500,
        help="The default and the largest MTU of a flat or VLAN network.",
    ),
    Opt(
        "max_unattached_ports",
        types.integer(-1),
        default=50,
        help="The most ports with no server that a project may make on one network which is not "
        "its own, so that they cannot use up its addresses; -1 for no limit.",
    ),
]

QUOTA = [
    quota("network", "networks in a project", 100),
    quota("subnet", "subnets in a project", 100),
    quota("subnetpool", "subnet pools in a project", 100),
    quota("port", "ports in a project", 10_000),
    quota("router", "routers in a project", 10),
    quota("floatingip", "floating IPs in a project", 50),
    quota("security_group", "security groups in a project", 100),
    quota("security_group_rule", "security group rules in a project", 1000),
    quota("rbac_policy", "RBAC policies in a project", 100),
]
