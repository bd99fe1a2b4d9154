"""Whatever projects and an admin ask for, the audit stays clean and the projects stay apart."""

import os
from collections import Counter
from random import Random

import pytest

from hostler.ledger.networking import resources
from tests.support.api import FLAVOR, IMAGE, OTHER_PROJECT, PROJECT
from tests.unit.conductor.api.network.addressing import SLAAC, V2, new_network
from tests.unit.conductor.api.network.routing import new_external, new_router

SEEDS = int(os.environ.get("HOSTLER_TEST_NETWORKING_SEEDS", 1))
ROWS = {rows.kind: rows for rows in resources.ALL}
PRIVATE = ("router", "floatingip", "security_group", "security_group_rule", "rbac_policy")


def path_of(kind):
    return f"{V2}/{kind.replace('_', '-').replace('policy', 'policie')}s"


class Requests:
    """They name the caller's own resources more often than others', and many are refused."""

    def __init__(self, api, random):
        self.api, self._random, self._pick = api, random, random.choice
        self.client = api.member

    def stored(self, kind):
        return self.api.cloud.read(ROWS[kind].records.page)

    def some(self, kind):
        every = self.stored(kind)
        own = [each for each in every if each.project_id == self.client.project_id]
        return self._pick(own if own and self.often() else every).id if every else "none"

    def often(self):
        return self._random.random() < 0.7

    def address(self):
        return f"10.0.{self._random.randrange(3)}.{self._random.randrange(1, 6)}"

    def ask(self):
        """Returns what was asked, and the reply."""
        api = self.api
        self.client = self._pick([api.member, api.member, api.stranger, api.admin])
        what, *request = self._pick([self._create, self._update, self._act, self._delete])()
        return what, self.client.request(*request)

    def _create(self):
        some, pick = self.some, self._pick
        cidrs = [{"cidr": f"10.0.{n}.0/28"} for n in range(3)]
        cidrs += [{"cidr": f"fd00:{n}::/64", "ip_version": 6, **SLAAC} for n in range(2)]
        makers = {
            "network": lambda: pick([{}, {}, {"shared": True}, {"router:external": True}]),
            "subnet": lambda: {"network_id": some("network"), "ip_version": 4} | pick(cidrs),
            "port": lambda: {"network_id": some("network")},
            "router": lambda: pick([{}, self._gateway()]),
            "floatingip": lambda: {"floating_network_id": self._external()},
            "security_group": dict,
            "security_group_rule": lambda: {
                "security_group_id": some("security_group"),
                "remote_group_id": some("security_group"),
                "direction": "ingress",
            },
            "rbac_policy": lambda: {
                "object_type": "network",
                "object_id": some("network"),
                "action": pick(["access_as_shared", "access_as_external"]),
                **self._target(),
            },
        }
        kind = pick([*makers, "port", "subnet"])
        owner = {"project_id": PROJECT} if self.client is self.api.admin and self.often() else {}
        return f"create {kind}", "POST", path_of(kind), {kind: makers[kind]() | owner}

    def _update(self):
        some, flag = self.some, self.often()
        routes = [{"destination": "192.168.0.0/24", "nexthop": self.address()}]
        kind, fields = self._pick(
            [
                ("network", lambda: {self._pick(["shared", "router:external"]): not flag}),
                ("rbac_policy", self._target),
                ("subnet", lambda: {"gateway_ip": self.address(), "allocation_pools": []}),
                ("port", lambda: {"security_groups": [some("security_group")] * flag}),
                (
                    "port",
                    lambda: {"allowed_address_pairs": [{"ip_address": self.address()}] * flag},
                ),
                ("port", lambda: {"fixed_ips": [{"ip_address": self.address()}] * flag}),
                ("port", lambda: {"device_id": some("router") * (not flag)}),
                ("router", lambda: self._gateway() if flag else {"external_gateway_info": None}),
                ("router", lambda: {"routes": routes * flag}),
                *[("floatingip", lambda: {"port_id": some("port") if flag else None})] * 3,
            ]
        )
        return f"update {kind}", "PUT", f"{path_of(kind)}/{some(kind)}", {kind: fields()}

    def _act(self):
        if self._random.random() < 0.15:
            nic = self._pick([{"uuid": self.some("network")}, {"port": self.some("port")}])
            server = {"name": "vm", "flavorRef": FLAVOR.id, "imageRef": IMAGE.id, "networks": [nic]}
            return "boot", "POST", "/servers", {"server": server}
        action = f"{'add' if self.often() else 'remove'}_router_interface"
        kind, router = self._pick(["subnet", "subnet", "port"]), self.some("router")
        return action, "PUT", f"{V2}/routers/{router}/{action}", {f"{kind}_id": self.some(kind)}

    def _delete(self):
        kind = self._pick([*ROWS, "server"])
        if kind == "server":
            ids = [port.server_id for port in self.stored("port") if port.server_id]
            return "delete server", "DELETE", f"/servers/{self._pick(ids or ['none'])}"
        return f"delete {kind}", "DELETE", f"{path_of(kind)}/{self.some(kind)}"

    def _external(self):
        external = [each.id for each in self.stored("network") if each.external]
        return self._pick(external) if external and self.often() else self.some("network")

    def _gateway(self):
        return {"external_gateway_info": {"network_id": self._external()}}

    def _target(self):
        return {"target_tenant": self._pick([PROJECT, OTHER_PROJECT, "*"])}


def private_to_others(requests):
    every = (each for kind in PRIVATE for each in requests.stored(kind))
    return {each.id for each in every if each.project_id != OTHER_PROJECT}


@pytest.mark.parametrize("seed", range(SEEDS))
def test_the_audit_stays_clean(make_cloud, seed):
    api = make_cloud(hosts={"a": "64c/256G"}).api
    public, requests, served = new_external(api), Requests(api, Random(seed)), Counter()
    for client in api.member, api.stranger:
        new_router(client, public, *new_network(client, "10.0.0.0/28")["subnets"])
    for _ in range(10):
        for _ in range(40):
            what, reply = requests.ask()
            assert reply.status < 500, (what, reply)
            served[what] += reply.status < 300
            api.cloud.settle()
        assert api.admin.get("/hostler/audit").json["violations"] == []
        seen = "".join(str(api.stranger.get(path_of(kind)).json) for kind in PRIVATE)
        assert [id_ for id_ in private_to_others(requests) if f"'id': '{id_}'" in seen] == []
    assert len(+served) >= 15, served
