"""That no port or address has leaked, as the two APIs show them."""

from collections import Counter, defaultdict

_OF_ROUTERS = "network:"


def wrong(api, servers, users):
    """Yields a message for each breach. No request is in flight, and no server has a task."""
    ports = [p for p in _all_ports(api) if not p["device_owner"].startswith(_OF_ROUTERS)]
    held = defaultdict(list)
    for port in ports:
        held[port["device_id"]].append(port)
        if port["device_id"] not in servers and (port["device_id"] or not port["name"]):
            yield f"the port {port['id']} has outlived its server"
    for server_id, server in servers.items():
        own, due = held[server_id], users.expected[server_id]
        shown = [each["addr"] for some in server.body["addresses"].values() for each in some]
        if server.status == "ACTIVE" and (len(own), sorted(shown)) != (due.ports, _addresses(own)):
            yield f"{server_id} should have {due.ports} ports, shows {shown}, and holds {own}"
    for port_id in users.given_ports - {port["id"] for port in ports}:
        yield f"the port {port_id} has gone, though nobody deleted it"
    uses = Counter([*_addresses(ports), *(port["mac_address"] for port in ports)])
    yield from (f"{count} ports have {address}" for address, count in uses.items() if count > 1)


def _all_ports(api):
    marker = {}
    while page := api.network("GET", "/ports", limit=500, **marker)["ports"]:
        yield from page
        marker = {"marker": page[-1]["id"]}


def _addresses(ports):
    return sorted(fixed["ip_address"] for port in ports for fixed in port["fixed_ips"])
