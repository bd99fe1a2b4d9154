"""The declared networks, for clients that look one up before they create a server."""

from conductor.api.framework.routes import Json, Request, Route
from conductor.policy import READER, family
from hostler.model.errors import NotFound
from hostler.model.networking.declared import DeclaredNetwork

# Nova has given these as null ever since it stopped managing networks itself.
_UNMANAGED_FIELDS = (
    "bridge bridge_interface broadcast cidr cidr_v6 created_at deleted deleted_at dhcp_server "
    "dhcp_start dns1 dns2 enable_dhcp gateway gateway_v6 host injected mtu multi_host netmask "
    "netmask_v6 priority project_id rxtx_base share_address updated_at vlan vpn_private_address "
    "vpn_public_address vpn_public_port"
)


def index(request: Request) -> Json:
    return {"networks": [_view(network) for network in request.backend.networks.values()]}


def show(request: Request, network_id: str) -> Json:
    if network := request.backend.networks.get(network_id.lower()):
        return {"network": _view(network)}
    raise NotFound(f"Network {network_id} could not be found.")


def _view(network: DeclaredNetwork) -> Json:
    return {"id": network.id, "label": network.name, **dict.fromkeys(_UNMANAGED_FIELDS.split())}


_rule = family("os_compute_api:os-networks")

ROUTES = [
    Route("GET", "/os-networks", _rule("list", READER), index, until=35, tolerant=True),
    Route("GET", "/os-networks/{network_id}", _rule("show", READER), show, until=35, tolerant=True),
]
