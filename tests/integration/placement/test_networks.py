"""Addresses and hosts' networks, with two conductors racing."""

import pytest

from hostler.cli.client import Refused
from tests.support.sizes import shape
from tests.support.waiting import at_once

LAN = "99999999-9999-4999-8999-999999999999"
ON_LAN = {"networks": [{"uuid": LAN}]}


@pytest.mark.backends("postgresql-rabbitmq")
@pytest.mark.options(**{"network.lan": {"id": LAN, "cidr": "192.0.2.0/29"}})
@pytest.mark.hosts(a=shape("64c/256G", networks="default"), b=shape("8c/16G", networks="lan"))
def test_a_range_is_shared_out_exactly_on_the_hosts_that_have_its_network(cloud):
    with cloud.only(cloud.host("a")):
        refused = cloud.member.boot(**ON_LAN)
    (need,) = cloud.unmet(refused.id)[cloud.host("a")]
    assert (need["rule"], need["wants"]) == ("networks", "the network lan")
    assert (refused.status, refused.body["addresses"]) == ("ERROR", {})

    def boot(_):
        try:
            return cloud.member.boot(**ON_LAN)
        except Refused as refusal:
            assert "1 needed, and 0 free of the 6" in str(refusal)
            return None

    built = [server for server in at_once(boot, range(16)) if server]
    addresses = sorted(server.body["addresses"]["lan"][0]["addr"] for server in built)
    assert addresses == [f"192.0.2.{n}" for n in range(1, 7)]
    assert cloud.claims() == {cloud.host("b"): 6}
