"""The networks of a local cloud: `default`, `public`, a router between them, and a subnet pool."""

from ipaddress import ip_network

from oslo_config.cfg import ConfigOpts

from hostler.conf.networks import declared_networks, default_id
from hostler.ledger.networking import bindings, declared, ports, resources
from hostler.ledger.networking.declared import of_the_operator
from hostler.ledger.session import Reader, Transaction
from hostler.model.networking.declared import id_within
from hostler.model.networking.networks import Network, NetworkType
from hostler.model.networking.ports import ROUTER_GATEWAY, ROUTER_INTERFACE, FixedIp, Port
from hostler.model.networking.routers import Router
from hostler.model.networking.subnets import AllocationPool, Subnet, SubnetPool

DEFAULT_ID = default_id("default")
PUBLIC_ID, ROUTER_ID = (id_within(DEFAULT_ID, name) for name in ("public", "router"))
_DEFAULT_CIDR, _PUBLIC_CIDR, _POOL_CIDR = "10.240.0.0/12", "172.24.0.0/16", "10.224.0.0/12"
_MTU = 1442


def default_must_stay_declared(db: Reader) -> bool:
    """While it has ports on a bridge, as it may in a state folder of Hostler 0.1.0."""
    network = resources.networks.get(db, DEFAULT_ID)
    in_use = resources.ports.records.page(db, most=1, network_id=DEFAULT_ID)
    return bool(network and network.is_declared and in_use)


def seed(tx: Transaction, conf: ConfigOpts) -> None:
    """Make whichever network is missing, and make way for the sections of `conf`."""
    names = {section.name for section in declared_networks(conf)}
    default = resources.networks.get(tx, DEFAULT_ID)
    if "default" in names and default and not default.is_declared:
        _put_on_a_bridge(tx, default)
    declared.store(tx, conf)  # which deletes a `default` that is no longer declared
    if (public := resources.networks.get(tx, PUBLIC_ID)) is None:
        public = _add_network(tx, PUBLIC_ID, "public", _PUBLIC_CIDR, external=True)
        if resources.routers.get(tx, ROUTER_ID) is None:
            gateway = _add_router_port(tx, public, _PUBLIC_CIDR, 2, ROUTER_GATEWAY)
            router = Router(
                **of_the_operator(tx.now, ROUTER_ID), name="default", gateway_port_id=gateway.id
            )
            resources.routers.add(tx, [router])
        _add_default_pool(tx)
    if public.name in names:
        resources.networks.save(tx, [public.revised(tx.now, name="external")])
    if "default" not in names and resources.networks.get(tx, DEFAULT_ID) is None:
        default = _add_network(tx, DEFAULT_ID, "default", _DEFAULT_CIDR, external=False)
        if resources.routers.get(tx, ROUTER_ID):
            _add_router_port(tx, default, _DEFAULT_CIDR, 1, ROUTER_INTERFACE)


def _add_network(tx: Transaction, id_: str, name: str, cidr: str, external: bool) -> Network:
    network = Network(
        **of_the_operator(tx.now, id_),
        name=name,
        mtu=_MTU,
        shared=not external,
        external=external,
        is_default=external,
    )
    prefix = ip_network(cidr)
    subnet = Subnet(
        **of_the_operator(tx.now, id_within(id_, cidr)),
        name=f"{name}-v4",
        network_id=id_,
        ip_version=4,
        cidr=cidr,
        gateway_ip=str(prefix[1]),
        allocation_pools=(AllocationPool(str(prefix[2]), str(prefix[-2])),),
        enable_dhcp=not external,
    )
    resources.networks.add(tx, [network])
    resources.subnets.add(tx, [subnet])
    return network


def _add_default_pool(tx: Transaction) -> None:
    id_, pools = id_within(DEFAULT_ID, _POOL_CIDR), resources.subnet_pools
    if pools.get(tx, id_) or pools.records.get(tx, is_default=True, ip_version=4):
        return
    pool = SubnetPool(
        **of_the_operator(tx.now, id_),
        name="default-v4",
        ip_version=4,
        prefixes=(_POOL_CIDR,),
        min_prefixlen=16,
        default_prefixlen=24,
        max_prefixlen=32,
        shared=True,
        is_default=True,
    )
    pools.add(tx, [pool])


def _add_router_port(tx: Transaction, network: Network, cidr: str, number: int, owner: str) -> Port:
    """The network is new, so its first addresses are free."""
    port = Port(
        **of_the_operator(tx.now, id_within(network.id, owner)),
        network_id=network.id,
        mac_address=f"02:00:00:00:00:{number:02x}",
        fixed_ips=(FixedIp(id_within(network.id, cidr), str(ip_network(cidr)[number])),),
        port_security_enabled=False,
        device_owner=owner,
        device_id=ROUTER_ID,
    )
    ports.add(tx, [port], {network.id: network})
    tx.touch_networking(Router.kind, [ROUTER_ID])
    return port


def _put_on_a_bridge(tx: Transaction, network: Network) -> None:
    """Its servers keep their ports. A bridge has none of the rest, nor of these addresses."""
    stored = resources.ports.having(tx, "network_id", [network.id])
    ports.delete(tx, stored)
    tx.touch_networking(
        Router.kind, (p.device_id for p in stored if p.device_owner == ROUTER_INTERFACE)
    )
    emptied = ("fixed_ips", "security_group_ids", "allowed_address_pairs", "extra_dhcp_opts")
    kept = [
        port.revised(tx.now, port_security_enabled=False, **dict.fromkeys(emptied, ()))
        for port in stored
        if port.device_owner != ROUTER_INTERFACE
    ]
    ports.add(tx, kept, {network.id: network})
    bindings.refresh_nics(tx, kept)
    resources.networks.save(tx, [network.revised(tx.now, network_type=NetworkType.BRIDGE)])
