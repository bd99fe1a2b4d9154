"""A server's addresses."""

from collections.abc import Collection

from conductor.api.compute.servers.lookup import named_server
from conductor.api.framework.routes import Json, Request, Route
from hostler.ledger.servers import addresses
from hostler.model.errors import NotFound
from hostler.model.networks import bare
from hostler.model.servers import Server


def view(
    request: Request, server: Server, seen: Collection[tuple[str, str]], extended: bool = True
) -> dict[str, list[Json]]:
    """By network. A NIC has those that it was given, or else those that its host has `seen`."""
    declared = request.backend.networks
    body: dict[str, list[Json]] = {}
    for nic in server.nics if server.holds_quota else ():
        network = declared.get(nic.network_id)
        entries = body.setdefault(network.name if network else nic.network_id, [])
        own = [bare(address) for address in nic.addresses] or sorted(
            (address for mac, address in seen if mac == nic.mac), key=lambda a: (":" in a, a)
        )
        more = {"OS-EXT-IPS:type": "fixed", "OS-EXT-IPS-MAC:mac_addr": nic.mac} if extended else {}
        entries += ({"version": 6 if ":" in each else 4, "addr": each, **more} for each in own)
    return body


def index(request: Request) -> Json:
    return {"addresses": _of_named_server(request)}


def show(request: Request) -> Json:
    network, found = request.path["network"], _of_named_server(request)
    if network not in found:
        raise NotFound(f"The server is not on the network {network}.")
    return {network: found[network]}


def _of_named_server(request: Request) -> dict[str, list[Json]]:
    with request.ledger.read() as db:
        server = named_server(request, db)
        return view(request, server, addresses.seen(db, [server])[server.id], extended=False)


_PATH = "/servers/{server_id}/ips"
ROUTES = [
    Route("GET", _PATH, "os_compute_api:ips:index", index),
    Route("GET", _PATH + "/{network}", "os_compute_api:ips:show", show),
]
