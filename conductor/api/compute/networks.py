"""Networks, for older clients that look one up before they create a server."""

from collections.abc import Collection

from conductor.api.framework.routes import Json, Request, Route
from conductor.networking import usable
from conductor.policy import READER, family
from hostler.model.networking.networks import Access, Network

# Nova has given these as null ever since it stopped managing networks itself.
_UNMANAGED_FIELDS = (
    "bridge bridge_interface broadcast cidr cidr_v6 created_at deleted deleted_at dhcp_server "
    "dhcp_start dns1 dns2 enable_dhcp gateway gateway_v6 host injected mtu multi_host netmask "
    "netmask_v6 priority project_id rxtx_base share_address updated_at vlan vpn_private_address "
    "vpn_public_address vpn_public_port"
)


def _routes(collection: str, accesses: Collection[Access], null_fields: str) -> list[Route]:
    def view(network: Network) -> Json:
        return {"id": network.id, "label": network.name, **dict.fromkeys(null_fields.split())}

    def index(request: Request) -> Json:
        return {"networks": [view(each) for each in usable.list_networks(request, accesses)]}

    def show(request: Request, network_id: str) -> Json:
        return {"network": view(usable.get_network(request, accesses, network_id))}

    rule, path = family(f"os_compute_api:{collection}"), f"/{collection}"
    return [
        Route("GET", path, rule("list", READER), index, until=35, tolerant=True),
        Route("GET", path + "/{network_id}", rule("show", READER), show, until=35, tolerant=True),
    ]


ROUTES = [
    *_routes("os-networks", list(Access), _UNMANAGED_FIELDS),
    *_routes("os-tenant-networks", [Access.SHARED], "cidr"),  # those that a server may join
]
