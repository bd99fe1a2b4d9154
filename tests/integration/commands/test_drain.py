"""`hostler drain` on a cloud that is in use."""

import json
import threading
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest
import sqlalchemy as sa

from tests.integration.own_cloud import own_cloud
from tests.support.sizes import shape
from tests.support.waiting import until

HOST_GIB, FILL = 20, 0.8
# However the free room is split among the other hosts, one has 3 GiB of it. None need have 4.
LONERS_GIB = (1, 2, 3, 3)
# Every claim that ever begins or ends, in order, so that no step can hide between two audits.
TRAIL = (
    "CREATE TABLE trail (n INTEGER PRIMARY KEY, server_id TEXT, host TEXT, begins INTEGER)",
    "CREATE TRIGGER begins AFTER INSERT ON claims BEGIN "
    "INSERT INTO trail VALUES (NULL, NEW.server_id, NEW.host, 1); END",
    "CREATE TRIGGER ends AFTER DELETE ON claims BEGIN "
    "INSERT INTO trail VALUES (NULL, OLD.server_id, OLD.host, 0); END",
)


class Workload:
    """They keep the fleet at its fill: for each server that they boot, they delete one like it."""

    def __init__(self, cloud, hosts):
        self.cloud, self.random, self.servers, self.policies = cloud, Random(8), {}, {}
        self.group_of, self.boots = {}, 0
        wanted = [(1, group) for group in self._groups("affinity", hosts // 5) for _ in range(3)]
        for policy, gib in (("anti-affinity", 2), ("soft-anti-affinity", 1), ("soft-affinity", 1)):
            wanted += [(gib, group) for group in self._groups(policy, hosts // 5)] * 4
        room = round(hosts * HOST_GIB * FILL) - sum(gib for gib, _ in wanted)
        while room:
            wanted.append((gib := min(room, self.random.choice(LONERS_GIB)), None))
            room -= gib
        for gib, group in wanted:
            self._create(gib, group)
        assert {server.status for server in cloud.all_settled()} == {"ACTIVE"}
        for server_id in self.random.sample(list(self.servers), len(wanted) // 10):
            cloud.member.act(server_id, "os-stop")
        cloud.all_settled()

    def _groups(self, policy, count):
        groups = [self.cloud.member.group(policy) for _ in range(count)]
        self.policies |= dict.fromkeys(groups, policy)
        return groups

    def _create(self, gib, group):
        server_id = self.cloud.member.create(f"{gib}c/{gib}G", group)
        self.servers[server_id], self.group_of[server_id] = (gib, group), group
        return server_id

    def churn(self):
        """An affinity group on a disabled host takes no newcomer, and a refusal is no fault."""
        old = self.random.choice(list(self.servers))
        new = self._create(*self.servers[old])
        landed = self.cloud.settled(new).status != "ERROR"
        self.boots += landed
        self.cloud.member.remove(gone := old if landed else new)
        del self.servers[gone]

    def check_every_step(self):
        with self.cloud.plane.ledger.read() as db:
            trail = db.execute(
                sa.text("SELECT server_id, host, begins FROM trail ORDER BY n")
            ).all()
        held = defaultdict(lambda: defaultdict(set))
        for server_id, host, begins in trail:
            members = held[group := self.group_of[server_id]]
            (members[server_id].add if begins else members[server_id].remove)(host)
            places = [hosts for hosts in members.values() if hosts]
            if self.policies.get(group) == "affinity" and places:
                assert set.intersection(*places), members
            elif self.policies.get(group) == "anti-affinity":
                assert len(set().union(*places)) == sum(map(len, places)), members
        return len(trail)


def drain(cloud, host):
    done = cloud.command("drain", host, "--json")
    plan = json.loads(done.stdout)["plan"]
    assert (done.returncode, plan["state"], done.stderr) == (0, "done", ""), plan
    assert host not in cloud.claims() | cloud.guests()
    assert cloud.violations() == []
    cloud.update_service(host, status="enabled")
    return Counter((move["kind"], move["state"]) for move in plan["moves"])


@pytest.mark.parametrize("hosts", [10, pytest.param(50, marks=pytest.mark.slow)])
def test_a_full_fleet_is_drained_host_by_host_while_boots_arrive(tmp_path, hosts):
    shapes = {"h": shape(f"{HOST_GIB}c/{HOST_GIB}G", count=hosts)}
    with own_cloud(tmp_path, shapes, schedulers=2) as cloud:
        with cloud.plane.ledger.transaction() as tx:
            for statement in TRAIL:
                tx.execute(sa.text(statement))
        workload, drained = Workload(cloud, hosts), threading.Event()

        def churn():
            while not drained.is_set():
                workload.churn()

        with ThreadPoolExecutor(1) as pool:
            churning = pool.submit(churn)
            try:
                moves = sum((drain(cloud, host) for host in cloud.fleet()), Counter())
            finally:
                drained.set()
            churning.result()

        steps = workload.check_every_step()
        print(f"{len(workload.servers)} servers, {workload.boots} boots, {steps} steps: {moves}")
        assert workload.boots and moves["live-migration", "done"] > hosts
        claimed = sum(host["claimed"]["memory_mb"] for host in cloud.fleet().values())
        assert claimed == 1024 * hosts * HOST_GIB * FILL
        assert sorted(id_ for ids in cloud.guests().values() for id_ in ids) == sorted(
            workload.servers
        )


@pytest.mark.backends("sqlite-redis")
@pytest.mark.hosts(a="8c/8G", b="8c/8G")
def test_a_drain_outlives_its_client_and_every_conductor(cloud):
    a, b = cloud.host("a"), cloud.host("b")
    with cloud.only(a):
        ids = sorted(cloud.member.boot().id for _ in range(6))
    cloud.hypervisor(a).hold("send")
    cloud.admin.compute("POST", "/hostler/drain", {"host": a})
    until(lambda: len(cloud.hypervisor(a).held()) == 4, "the first moves to be under way")

    for name in cloud.plane.pids("conductor"):
        cloud.plane.halt(name)
    cloud.hypervisor(a).release()
    cloud.plane.revive()

    until(lambda: cloud.claims() == {b: 6}, cloud.claims)
    assert cloud.guests() == {b: ids}
    assert [[move["status"] for move in cloud.moves(id_)] for id_ in ids] == [["completed"]] * 6
