"""The networks of a local cloud: `default`, `public`, a router between them, and a subnet pool."""

from ipaddress import ip_network
from typing import Any

from oslo_config.cfg import ConfigOpts

from hostler.conf.networks import declared_networks, default_id
from hostler.ledger.networking import allocation, bindings, declared, ports, resources
from hostler.ledger.networking.declared import of_the_operator
from hostler.ledger.networking.resources import Resources
from hostler.ledger.session import Reader, Transaction
from hostler.model.networking.declared import id_within
from hostler.model.networking.networks import ALL_PROJECTS, Access, Network
from hostler.model.networking.ports import ROUTER_GATEWAY, ROUTER_INTERFACE, FixedIp, Port
from hostler.model.networking.routers import Router
from hostler.model.networking.subnets import AllocationPool, Subnet, SubnetPool

DEFAULT_ID = default_id("default")
PUBLIC_ID, ROUTER_ID = (id_within(DEFAULT_ID, name) for name in ("public", "router"))
_DEFAULT_CIDR, _PUBLIC_CIDR, _POOL_CIDR = "10.240.0.0/12", "172.24.0.0/16", "10.224.0.0/12"
_ASIDE_ID = id_within(DEFAULT_ID, "geneve")  # of `default`, while a bridge has its own id and name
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
        _move(tx, default, _ASIDE_ID, "default-geneve", shared=False)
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
        _add_default(tx)


def _add_default(tx: Transaction) -> None:
    if aside := resources.networks.get(tx, _ASIDE_ID):
        _move(tx, aside, DEFAULT_ID, "default", shared=True)
        return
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
        **of_the_operator(tx.now, id_within(id_, "subnet")),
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
        fixed_ips=(FixedIp(id_within(network.id, "subnet"), str(ip_network(cidr)[number])),),
        port_security_enabled=False,
        device_owner=owner,
        device_id=ROUTER_ID,
    )
    ports.add(tx, [port], {network.id: network})
    tx.touch_networking(Router.kind, [ROUTER_ID])
    return port


def _move(tx: Transaction, old: Network, id_: str, name: str, shared: bool) -> None:
    """Give it another id, with all that is on it. Its ports stay though it is no longer shared."""
    network = old.revised(tx.now, id=id_, name=name, shared=shared)
    resources.networks.delete(tx, [old])
    resources.networks.add(tx, [network])
    allocation.drop_cursors(tx, [allocation.cursor_name(old.id, version) for version in (4, 6)])
    policies = resources.rbac_policies.having(tx, "network_id", [old.id])
    for_all = (Access.SHARED, ALL_PROJECTS)
    resources.rbac_policies.delete(
        tx, [each for each in policies if (each.action, each.target_project_id) == for_all]
    )
    referring: list[tuple[Resources[Any], str]] = [
        (resources.subnets, "network_id"),
        (resources.rbac_policies, "network_id"),
        (resources.floating_ips, "floating_network_id"),
    ]
    for rows, field in referring:
        found = rows.having(tx, field, [old.id])
        rows.save(tx, [each.revised(tx.now, **{field: id_}) for each in found])
    stored = resources.ports.having(tx, "network_id", [old.id])
    moved = [port.revised(tx.now, network_id=id_, placed_by_admin=True) for port in stored]
    ports.save_many(tx, stored, moved, network)
    bindings.refresh_nics(tx, moved)
