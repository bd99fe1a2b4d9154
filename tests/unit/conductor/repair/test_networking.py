"""Each check of networking fires on rows that were damaged, and the repair mends what it can."""

import msgspec
import pytest
from msgspec.structs import replace

from hostler.cli.local import networks as seeded
from hostler.conf import defaults
from hostler.ledger import schema
from hostler.ledger.networking import declared, resources
from hostler.ledger.schema import networking as tables
from hostler.model.networking.nics import nic_of
from hostler.model.networking.ports import ROUTER_INTERFACE, FixedIp
from tests.support.api import PROJECT
from tests.support.manual import MEMBER, get_server, guest_nics, place_server
from tests.unit.conductor.repair.steps import (
    LAN,
    advice_after_repair,
    audit_codes,
    back_up,
    boot,
    build_guest,
    cloud_for_repairs,
    delete_server,
    repair_actions,
    report_guests,
    restore_backup,
    run_repair,
)

OWNER = replace(MEMBER, project_id=PROJECT)
_OF_ROUTERS = tables.ports.c.device_owner == ROUTER_INTERFACE
_OF_SERVERS = tables.ports.c.server_id.is_not(None)
_UNBOUND = tables.ports.c.device_owner == ""


def create(cloud, kind, **fields):
    return cloud.api.member.network("POST", f"/{kind.replace('_', '-')}s", {kind: fields})[kind]


def boot_on(cloud, network_id, **fields):
    server = place_server(cloud, "a", networks=(network_id,), caller=OWNER, **fields)
    return build_guest(cloud, server)


def port_of(cloud, server):
    (port,) = cloud.read(resources.ports.having, "server_id", [server.id])
    return port


def restore(cloud):
    restore_backup(cloud)
    report_guests(cloud)


@pytest.fixture
def wired(cloud):
    """A server on `default` with a floating IP, and a port beside it."""
    cloud.ledger.write(lambda tx: seeded.seed(tx, cloud.conf))
    create(cloud, "port", network_id=seeded.DEFAULT_ID)
    port = port_of(cloud, boot_on(cloud, seeded.DEFAULT_ID))
    create(cloud, "floatingip", floating_network_id=seeded.PUBLIC_ID, port_id=port.id)
    assert audit_codes(cloud) == set()
    return cloud


MENDED = {
    "no claims": (tables.fixed_ips.delete(), {"address-unclaimed"}),
    "no members": (tables.port_security_groups.delete(), {"port-groups-wrong"}),
    "a false member": (
        tables.port_security_groups.insert().values(security_group_id="a", port_id="b"),
        {"port-groups-wrong"},
    ),
    "a false claim": (
        tables.fixed_ips.insert().values(scope="", number="f" * 32, subnet_id="a", port_id="b"),
        {"address-leaked"},
    ),
    "usage": (tables.networking_usage.update().values(amount=77), {"network-usage-wrong"}),
    "no NICs": (schema.servers.update().values(nics=()), {"port-leaked"}),
    "another MAC": (
        tables.ports.update().where(_OF_SERVERS).values(mac_address="fa:00:00:00:00:01"),
        {"nic-differs-from-port"},
    ),
    "a lost server": (tables.ports.update().where(_UNBOUND).values(server_id="a"), {"port-leaked"}),
    "a lost port": (
        tables.ports.update().where(_OF_SERVERS).values(server_id=None, device_id=""),
        {"nic-differs-from-port", "address-given-twice"},
    ),
    "a lost floating IP": (tables.floating_ips.delete(), {"port-leaked", "network-usage-wrong"}),
    "a lost group": (
        tables.security_groups.delete(),
        {"reference-dangling", "network-usage-wrong"},
    ),
}
LEFT = {
    "an address twice": (
        tables.ports.update().where(_UNBOUND).values(fixed_ips=(FixedIp("a", "10.240.0.1"),)),
        {"address-given-twice", "address-unclaimed", "address-leaked", "reference-dangling"},
    ),
    "no longer shared": (tables.networks.update().values(shared=False), {"network-forbidden"}),
    "no longer external": (tables.networks.update().values(external=False), {"network-forbidden"}),
    "another router": (
        tables.floating_ips.update().values(router_id="a"),
        {"floating-ip-unrouted"},
    ),
    "no interface": (
        tables.ports.update().where(_OF_ROUTERS).values(device_owner=""),
        {"floating-ip-unrouted"},
    ),
    "a lost pool": (tables.subnets.update().values(subnetpool_id="a"), {"reference-dangling"}),
}


@pytest.mark.parametrize(("damage", "codes"), MENDED.values(), ids=MENDED)
def test_the_repair_mends(wired, damage, codes):
    wired.ledger.write(lambda tx: tx.execute(damage))
    assert audit_codes(wired) == codes
    assert repair_actions(wired)
    assert repair_actions(wired) == []


@pytest.mark.parametrize(("damage", "codes"), LEFT.values(), ids=LEFT)
def test_the_repair_advises(wired, damage, codes):
    wired.ledger.write(lambda tx: tx.execute(damage))
    assert audit_codes(wired) == codes
    advice = advice_after_repair(wired)
    assert advice.keys() == codes
    assert "Run the repair again." not in advice.values()


def test_a_mac_on_two_nics_is_found(cloud):
    first, second = boot(cloud, "a"), boot(cloud, "a")
    copy = replace(second.nics[0], mac=first.nics[0].mac, port_id="")
    with cloud.ledger.transaction() as tx:
        tx.update(schema.servers, schema.servers.c.id == second.id, nics=(copy,))
    assert f"The MAC {copy.mac} is given to" in str(run_repair(cloud).violations)


def test_a_restore_brings_back_every_resource(make_cloud, any_ledger):
    def everything():
        return [cloud.read(rows.records.page) for rows in resources.ALL]

    cloud = cloud_for_repairs(make_cloud, any_ledger)
    cloud.ledger.write(lambda tx: seeded.seed(tx, cloud.conf))
    create(cloud, "subnetpool", name="pool", prefixes=["10.0.0.0/8"])
    server = boot_on(cloud, seeded.DEFAULT_ID)
    create(
        cloud, "floatingip", floating_network_id=seeded.PUBLIC_ID, port_id=server.nics[0].port_id
    )
    before = everything()
    back_up(cloud)
    create(cloud, "network")
    restore(cloud)
    assert everything() == before
    assert set(repair_actions(cloud)) == {"end-hold"}


def test_an_adopted_guest_gets_its_port_back_in_the_groups_that_are_left(wired):
    old = create(wired, "security_group", name="old")["id"]
    back_up(wired)
    create(wired, "security_group", name="new")
    server = boot_on(wired, seeded.DEFAULT_ID, security_groups=("old", "new"))
    before = port_of(wired, server)
    restore(wired)
    assert "adopt-server" in repair_actions(wired)
    after = port_of(wired, server)
    assert get_server(wired, server).nics == server.nics
    assert (after.fixed_ips, after.security_group_ids) == (before.fixed_ips, (old,))
    delete_server(wired, server)
    assert wired.read(resources.ports.get, before.id) is None


def test_a_guest_whose_network_is_gone_is_adopted_with_no_port(wired):
    back_up(wired)
    network = create(wired, "network")["id"]
    create(wired, "subnet", network_id=network, cidr="10.0.0.0/24", ip_version=4)
    server = boot_on(wired, network)
    restore(wired)
    actions = repair_actions(wired)
    assert (actions.count("adopt-server"), actions.count("drop-nic")) == (1, 1)
    assert get_server(wired, server).nics == ()
    assert wired.read(resources.ports.get, server.nics[0].port_id) is None


@pytest.mark.parametrize("rebuilt", [False, True])
def test_nics_that_changed_since_the_backup_follow_the_guest(wired, rebuilt):
    (spare,) = wired.read(resources.ports.having, "device_owner", [""])
    server = boot_on(wired, LAN)
    back_up(wired)
    subnets = wired.read(resources.subnets.get_many, [spare.fixed_ips[0].subnet_id])
    spec = (
        replace(server.spec, image=replace(server.spec.image, id="new")) if rebuilt else server.spec
    )
    build_guest(wired, replace(server, nics=(nic_of(spare, subnets),), spec=spec))
    restore(wired)
    assert "reclaim-addresses" in repair_actions(wired)
    assert port_of(wired, server).id == spare.id
    assert get_server(wired, server).spec.networks == ("geneve",)


def as_written_by_0_1_0(cloud, server):
    guest = cloud.agents.guests[server.host][server.id]
    record = msgspec.json.decode(guest.papers.server)
    del record["ports"], record["nics"][0]["port_id"]
    papers = replace(guest.papers, server=msgspec.json.encode(record))
    cloud.agents.guests[server.host][server.id] = replace(guest, papers=papers)


@pytest.mark.parametrize("cidr", ["10.0.0.0/28", "10.9.0.0/24"])
def test_a_guest_of_0_1_0_is_adopted_and_stays_unfiltered(cloud, cidr):
    back_up(cloud)
    as_written_by_0_1_0(cloud, server := boot(cloud, "a"))
    restore(cloud)
    conf = cloud.conf_with(**{"network.lan": {"cidr": cidr}})
    cloud.ledger.write(lambda tx: declared.store(tx, conf))
    assert "adopt-server" in repair_actions(cloud)
    (before,), (after,) = server.nics, guest_nics(cloud, server.id)
    assert (after.mac, after.addresses, after.anti_spoofing) == (
        before.mac,
        before.addresses,
        False,
    )


def test_a_guest_on_a_bridge_waits_for_its_section(cloud):
    back_up(cloud)
    boot(cloud, "a")
    restore(cloud)
    cloud.ledger.write(lambda tx: declared.store(tx, defaults()))
    assert f"declares its network {LAN}" in advice_after_repair(cloud)["guest-unknown"]
    cloud.ledger.write(lambda tx: declared.store(tx, cloud.conf))
    assert "adopt-server" in repair_actions(cloud)
