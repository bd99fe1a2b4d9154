import pytest

from hostler.cli.client import Refused

pytestmark = [pytest.mark.hosts(a="4c/4G"), pytest.mark.databases("sqlite")]


@pytest.mark.options(**{"network.default": {"cidr": "192.0.2.0/24"}})
def test_both_forms_describe_the_guest(cloud):
    server = cloud.member.boot("2c/1G", networks="auto")
    path = f"/servers/{server.id}/diagnostics"
    assert cloud.admin.client.get(path, version="2.47").json == {"memory": 1024 * 1024}
    cloud.member.act(server.id, "pause")
    cloud.advance(90)
    found = cloud.admin.client.get(path, version="2.48").json
    assert (found["state"], found["hypervisor"], found["num_cpus"]) == ("paused", "simulated", 2)
    assert found["memory_details"] == {"maximum": 1024, "used": None}
    assert 89 <= found["uptime"] <= 91
    ((address, *_),) = server.body["addresses"].values()
    macs = [nic["mac_address"] for nic in found["nic_details"]]
    assert macs == [address["OS-EXT-IPS-MAC:mac_addr"]]


def test_a_guest_that_is_off_or_a_host_that_is_silent_is_named(cloud):
    server = cloud.member.boot()
    path = f"/servers/{server.id}/diagnostics"
    with cloud.network.dropping("diagnostics"), pytest.raises(Refused, match=r"not answer.*503"):
        cloud.admin.compute("GET", path)
    cloud.member.act(server.id, "os-stop")
    cloud.settled(server.id)
    with pytest.raises(Refused, match=r"no guest that is running or paused.*409"):
        cloud.admin.compute("GET", path)
