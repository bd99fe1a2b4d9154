"""Networking rows written straight to a ledger, for tests of what follows it into OVN."""

import time
from ipaddress import ip_network
from itertools import count

from hostler.ledger.networking import ports, resources
from hostler.model.ids import time_ordered_id
from hostler.model.networking.networks import Network
from hostler.model.networking.ports import ROUTER_GATEWAY, ROUTER_INTERFACE, FixedIp, Port
from hostler.model.networking.routers import FloatingIp, Router
from hostler.model.networking.security_groups import Direction, SecurityGroup, SecurityGroupRule
from hostler.model.networking.subnets import Subnet

_TABLES = {each.kind: each for each in vars(resources).values() if hasattr(each, "records")}
_serials = count(1)


class Rows:
    """Each method is one transaction. Nothing is validated."""

    def __init__(self, ledger, project_id="project"):
        self.ledger, self.project_id = ledger, project_id

    def network(self, **fields):
        return self._add(Network, **{"mtu": 1442} | fields)

    def subnet(self, network=None, cidr="10.0.0.0/16", **fields):
        prefix = ip_network(cidr)
        usual = {"ip_version": prefix.version, "cidr": cidr, "gateway_ip": str(prefix[1])}
        return self._add(Subnet, network_id=(network or self.network()).id, **usual | fields)

    def group(self):
        return self._add(SecurityGroup)

    def rule(self, group, direction=Direction.INGRESS, **fields):
        fields |= {"security_group_id": group.id, "direction": direction}
        return self._add(SecurityGroupRule, **fields)

    def port(self, subnet, place=10, groups=(), **fields):
        return self.ports(subnet, [place], groups, **fields)[0]

    def ports(self, subnet, places, groups=(), **fields):
        """`places` are those of their addresses in the subnet."""
        prefix = ip_network(subnet.cidr)
        fields |= {"network_id": subnet.network_id}
        fields |= {"security_group_ids": tuple(group.id for group in groups)}
        new = [
            self._new(
                Port,
                mac_address="fa:16:" + next(_serials).to_bytes(4).hex(":"),
                **{"fixed_ips": (FixedIp(subnet.id, str(prefix[place])),)} | fields,
            )
            for place in places
        ]
        with self.ledger.transaction() as tx:
            ports.add(tx, new, resources.networks.get_many(tx, [subnet.network_id]))
        return new

    def router(self, *subnets, external=None, place=2, **fields):
        router = self._add(Router, **fields)
        own = {"device_id": router.id, "port_security_enabled": False}
        for subnet in subnets:
            self.port(subnet, 1, device_owner=ROUTER_INTERFACE, **own)
        gateway = external and self.port(external, place, device_owner=ROUTER_GATEWAY, **own)
        return self.change(router, gateway_port_id=gateway and gateway.id)

    def floating_ip(self, external, place, router, port):
        return self._add(
            FloatingIp,
            floating_network_id=external.network_id,
            floating_ip_address=str(ip_network(external.cidr)[place]),
            floating_port_id="none",
            port_id=port.id,
            fixed_ip_address=port.fixed_ips[0].ip_address,
            router_id=router.id,
        )

    def change(self, stored, **fields):
        with self.ledger.transaction() as tx:
            changed = stored.revised(tx.now, **fields)
            if isinstance(stored, Port):
                ports.save(tx, stored, changed, resources.networks.get(tx, stored.network_id))
            else:
                _TABLES[stored.kind].save(tx, [changed])
        return changed

    def delete(self, *stored):
        with self.ledger.transaction() as tx:
            for each in stored:
                (ports if isinstance(each, Port) else _TABLES[each.kind]).delete(tx, [each])

    def _new(self, kind, **fields):
        now, id_ = self.ledger.clock(), time_ordered_id(time.time(), next(_serials))
        return kind(id=id_, project_id=self.project_id, created_at=now, updated_at=now, **fields)

    def _add(self, kind, **fields):
        new = self._new(kind, **fields)
        self.ledger.write(lambda tx: _TABLES[kind.kind].add(tx, [new]))
        return new
