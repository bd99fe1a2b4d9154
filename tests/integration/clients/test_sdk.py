"""openstacksdk's cloud layer and `openstack project cleanup`, with their default arguments."""

import shutil

import openstack
import pytest

from tests.support.services import require

pytestmark = [
    pytest.mark.xdist_group("clients"),
    # The SDK warns of its own calls.
    pytest.mark.filterwarnings("ignore::openstack.warnings.OpenStackDeprecationWarning"),
    pytest.mark.filterwarnings("ignore::PendingDeprecationWarning:openstack"),
]


@pytest.fixture
def sdk(user):
    with openstack.connect(load_yaml_config=False, load_envvars=False, **user.entry) as connection:
        yield connection


def make_network(sdk):
    network = sdk.create_network("lab")
    subnet = sdk.create_subnet("lab", "10.0.0.0/24", enable_dhcp=True)
    router = sdk.create_router("edge", ext_gateway_net_id=sdk.get_network("public").id)
    sdk.add_router_interface(router, subnet.id)
    sdk.create_security_group("web", "Web servers")
    sdk.create_security_group_rule("web", 22, 22, "tcp", "0.0.0.0/0")
    return network, subnet, router


def test_a_server_with_no_options_gets_a_floating_ip(user, sdk):
    server = sdk.create_server("vm", image="cirros", flavor="m1.tiny", wait=True)
    assert user.address_types("vm") == {"default": ["fixed", "floating"]}
    assert sdk.get_server(server.id).public_v4.startswith("172.24.")
    sdk.delete_server("vm", wait=True, delete_ips=True)


def test_a_server_on_its_own_network(user, sdk):
    network, subnet, router = make_network(sdk)
    server = sdk.create_server(
        "vm", image="cirros", flavor="m1.tiny", network="lab", security_groups=["web"], wait=True
    )
    assert user.address_types("vm") == {"lab": ["fixed", "floating"]}
    assert [group["name"] for group in sdk.list_server_security_groups(server)] == ["web"]

    sdk.delete_server("vm", wait=True, delete_ips=True)
    sdk.delete_security_group("web")
    sdk.remove_router_interface(router, subnet.id)
    sdk.delete_router(router.id)
    sdk.delete_network(network.id)


def test_a_network_and_a_router_in_one_step(sdk):
    topology = sdk.network.get_auto_allocated_topology()
    (subnet,) = sdk.network.subnets(network_id=topology.id)
    assert subnet.cidr == "10.224.0.0/24"
    sdk.network.delete_auto_allocated_topology()


def test_project_cleanup_deletes_all_that_the_project_has(user, sdk):
    program = shutil.which("openstack")
    require(program, "the openstack client is missing: see .ci/run")
    before = user.everything()
    network, _, _ = make_network(sdk)
    sdk.create_port(network.id)
    sdk.create_server(
        "vm", image="cirros", flavor="m1.tiny", network="lab", security_groups=["web"], wait=True
    )
    user.run(program, "project", "cleanup", "--auth-project", "--auto-approve")
    assert user.everything() == before
