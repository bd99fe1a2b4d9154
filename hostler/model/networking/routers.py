"""Routers and floating IPs."""

from hostler.model.networking.resources import Resource
from hostler.model.networking.subnets import StaticRoute


class Router(Resource, frozen=True, kw_only=True):
    """Its gateway and its interfaces are ports, whose `device_id` is its id."""

    kind = "router"

    admin_state_up: bool = True
    gateway_port_id: str | None = None
    enable_snat: bool = True
    routes: tuple[StaticRoute, ...] = ()


class FloatingIp(Resource, frozen=True, kw_only=True):
    kind = "floatingip"

    floating_network_id: str
    floating_ip_address: str
    floating_port_id: str  # which holds that address
    # These three are set together.
    port_id: str | None = None
    fixed_ip_address: str | None = None
    router_id: str | None = None
