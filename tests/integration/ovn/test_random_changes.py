"""Whatever users do, following the log gives what a full sync would."""

import os
from contextlib import suppress
from random import Random

import pytest

from conductor.ovn import sync
from hostler.cli.client import Refused

SEEDS = int(os.environ.get("HOSTLER_TEST_OVN_SEEDS", 1))


class Changes:
    """Random requests of an admin, many of which are refused."""

    def __init__(self, client, random):
        self._call, self._random = client.network, random

    def any_of(self, plural):
        found = self._call("GET", f"/{plural}")[plural.replace("-", "_")]
        return self._random.choice(found)["id"] if found else "none"

    def address(self):
        return f"10.0.{self._random.randrange(2)}.{self._random.randrange(5, 8)}"

    def make_one(self):
        pick, any_of, flag = self._random.choice, self.any_of, self._random.random() < 0.7
        makers = {
            "networks": lambda: {"router:external": not flag},
            "subnets": lambda: {
                "network_id": any_of("networks"),
                "cidr": (cidr := pick(["10.0.0.0/24", "10.0.1.0/24", "10.9.0.0/24", "fd00::/64"])),
                **({"ip_version": 4} if "." in cidr else slaac),
            },
            "security-groups": lambda: {"name": "any"},
            "security-group-rules": lambda: {
                "security_group_id": any_of("security-groups"),
                "remote_group_id": any_of("security-groups"),
                "direction": "ingress",
            },
            "ports": lambda: (
                {"network_id": any_of("networks")}
                | pick([{}, {"fixed_ips": [{"ip_address": self.address()}]}])
            ),
            "routers": dict,
            "floatingips": lambda: {"floating_network_id": any_of("networks")},
        }
        slaac = {"ip_version": 6, "ipv6_ra_mode": "slaac", "ipv6_address_mode": "slaac"}
        updates = [
            ("networks", lambda: {"mtu": pick([1300, 1400]), "admin_state_up": flag}),
            ("subnets", lambda: {"enable_dhcp": flag}),
            ("subnets", lambda: {"dns_nameservers": [self.address()]}),
            ("ports", lambda: {"security_groups": [any_of("security-groups")]}),
            ("ports", lambda: {"allowed_address_pairs": [{"ip_address": self.address()}] * flag}),
            ("ports", lambda: {"extra_dhcp_opts": [{"opt_name": "mtu", "opt_value": "1280"}]}),
            ("routers", lambda: {"external_gateway_info": {"network_id": any_of("networks")}}),
            ("routers", lambda: {"external_gateway_info": {"network_id": any_of("networks")}}),
            ("floatingips", lambda: {"port_id": any_of("ports") if flag else None}),
        ]
        what, plural = self._random.random(), pick([*makers, "ports", "subnets"])
        with suppress(Refused):
            if what < 0.3:
                self._call("POST", f"/{plural}", {_singular(plural): makers[plural]()})
            elif what < 0.45:
                self._call("DELETE", f"/{plural}/{any_of(plural)}")
            elif what < 0.6:
                path = (
                    f"/routers/{any_of('routers')}/{'add' if flag else 'remove'}_router_interface"
                )
                self._call("PUT", path, {"subnet_id": any_of("subnets")})
            else:
                plural, fields = pick(updates)
                self._call("PUT", f"/{plural}/{any_of(plural)}", {_singular(plural): fields()})


def _singular(plural):
    return plural[:-1].replace("-", "_")


@pytest.mark.parametrize("seed", range(SEEDS))
def test_ovn_keeps_up_without_a_full_sync(
    make_cloud, central, writer, differences, monkeypatch, caplog, seed
):
    central.stop("northd")
    monkeypatch.setattr(sync, "BATCH", 2)  # so that one request's changes are written apart
    random = Random(seed)
    changes = Changes(make_cloud(hosts={"a": "8c/16G"}).admin.client, random)
    writer.run()
    monkeypatch.setattr(sync.Sync, "start_over", lambda *_: pytest.fail("a full sync"))
    for _ in range(30):
        for _ in range(random.randrange(1, 20)):
            changes.make_one()
        writer.run()
        assert differences() == {}
        assert not writer._northbound.edited
    assert [record.message for record in caplog.records if record.levelname == "ERROR"] == []
    assert len(writer._northbound.keys()) > 20
