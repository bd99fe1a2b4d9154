"""A project's networks and servers, made through the API in a line each."""

from ipaddress import ip_network
from typing import NamedTuple


class Guest(NamedTuple):
    """A server, and the port of its first NIC."""

    id: str
    host: str
    port: dict

    @property
    def addresses(self):
        return [fixed["ip_address"] for fixed in self.port["fixed_ips"]]

    @property
    def address(self):
        return self.addresses[0]


class Project:
    """Resources are given and returned as the API shows them."""

    def __init__(self, user):
        self.user, self.id, self.call = user, user.project_id, user.client.network

    def create(self, kind, **fields):
        return self.call("POST", _path(kind), {kind: fields})[kind]

    def update(self, kind, resource, **fields):
        return self.call("PUT", f"{_path(kind)}/{resource['id']}", {kind: fields})[kind]

    def delete(self, kind, resource):
        self.call("DELETE", f"{_path(kind)}/{resource['id']}")

    def network(self, *cidrs, subnet=None, **fields):
        """`subnet` has more fields for each subnet. `subnets` in the result holds them whole."""
        network = self.create("network", **fields)
        return network | {"subnets": [self.subnet(network, c, **subnet or {}) for c in cidrs]}

    def subnet(self, network, cidr, **fields):
        version = ip_network(cidr).version
        return self.create(
            "subnet", network_id=network["id"], cidr=cidr, ip_version=version, **fields
        )

    def provider_network(self, physnet, *cidrs, vlan=None, external=False, **fields):
        provider = {
            "provider:network_type": "vlan" if vlan else "flat",
            "provider:physical_network": physnet,
            "router:external": external,
        }
        tag = {"provider:segmentation_id": vlan} if vlan else {}
        return self.network(*cidrs, **provider, **tag, **fields)

    def router(self, *networks, external=None, **fields):
        """The gateway of every subnet of these networks."""
        if external:
            fields["external_gateway_info"] = {"network_id": external["id"]}
        router = self.create("router", **fields)
        for network in networks:
            for subnet in network["subnets"]:
                self.join(router, subnet_id=subnet["id"])
        return router

    def join(self, router, **interface):
        self.call("PUT", f"/routers/{router['id']}/add_router_interface", interface)

    def group(self, name="group", *, egress=True):
        group = self.create("security_group", name=name)
        for rule in () if egress else group["security_group_rules"]:
            self.delete("security_group_rule", rule)
        return group

    def rule(self, group, protocol=None, port=None, direction="ingress", **fields):
        ports = {"port_range_min": port, "port_range_max": port}
        return self.create(
            "security_group_rule",
            security_group_id=group["id"],
            direction=direction,
            protocol=protocol,
            **ports | fields,
        )

    def floating_ip(self, external, guest=None):
        port = {"port_id": guest.port["id"]} if guest else {}
        return self.create("floatingip", floating_network_id=external["id"], **port)

    def port(self, network, address=None, groups=None, **fields):
        """In the default group, unless `groups` are given."""
        if address:
            fields["fixed_ips"] = [{"ip_address": address}]
        if groups is not None:
            fields["security_groups"] = [group["id"] for group in groups]
        return self.create("port", network_id=network["id"], **fields)

    def guest(self, name, network, address=None, groups=None, **fields):
        return self.boot(name, self.port(network, address, groups, **fields))

    def boot(self, name, *ports):
        server = self.user.boot("1c/64M", name=name, networks=[{"port": p["id"]} for p in ports])
        assert server.status == "ACTIVE", server.fault
        return Guest(server.id, server.host, ports[0])

    def reach(self, source, target, port=None, protocol=None):
        """A ping, if there is no port."""
        source, target = (getattr(end, "id", end) for end in (source, target))
        service = {"protocol": protocol or "tcp", "port": port} if port else {"protocol": "icmp"}
        body = {"source": source, "target": target} | service
        return self.user.compute("POST", "/hostler/reach", body)


def _path(kind):
    return "/" + kind.replace("_", "-").replace("policy", "policie") + "s"
