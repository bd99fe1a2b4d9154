"""`hostler rebalance`, and the headroom that `hostler fleet` shows."""

import json
from collections import Counter

import pytest

from tests.functional.own_cloud import own_cloud
from tests.support.sizes import shape


def printed(cloud, *arguments):
    done = cloud.command(*arguments, "--json")
    assert done.stderr == ""
    return json.loads(done.stdout)


def test_a_lopsided_fleet_is_mended_and_evened_out_within_the_budget(tmp_path):
    with own_cloud(tmp_path, {"h": shape("16c/16G", count=4)}, schedulers=1) as cloud:
        first, second, *_ = cloud.fleet()
        group = cloud.member.group("anti-affinity")
        with cloud.only(first):
            for _ in range(10):
                cloud.member.boot()
            pair = [cloud.member.boot(group=group).id]
        with cloud.only(second):
            pair.append(cloud.member.boot(group=group).id)
        # Only a move behind Hostler's back can break a group.
        cloud.hypervisor(second).move(pair[1], cloud.hypervisor(first))
        cloud.await_violations("anti-affinity-broken", "guest-missing", "guest-without-claim")
        cloud.command("audit", "--repair")
        cloud.await_violations("anti-affinity-broken")
        assert cloud.claims() == {first: 12}

        plans = [printed(cloud, "rebalance", "--budget", "5")["plan"]]
        assert cloud.violations() == []
        plans += [printed(cloud, "rebalance", "--budget", "5")["plan"] for _ in range(2)]

        assert [(plan["state"], len(plan["moves"])) for plan in plans] == [
            *(("done", 5), ("done", 4), ("done", 0))
        ]
        mending = plans[0]
        assert (mending["before"]["broken_groups"], mending["after"]["broken_groups"]) == (1, 0)
        assert mending["moves"][0]["server_id"] in pair
        assert list(cloud.claims().values()) == [3] * 4
        moved = Counter(move["server_id"] for plan in plans for move in plan["moves"])
        assert set(moved.values()) == {1}


@pytest.fixture
def tight(tmp_path):
    """`a` and `d` each have something that is hard to place: a size, or a group."""
    shapes = {"a": "12c/12G", "b": "8c/8G", "c": "8c/8G", "d": "8c/8G"}
    with own_cloud(tmp_path, shapes, schedulers=1, conductors=1, agents=1) as cloud:
        yield cloud


def fill(cloud):
    apart, together = cloud.member.group("anti-affinity"), cloud.member.group("affinity")
    layout = {
        "a": [(7, None), (1, apart)],
        "b": [(1, apart), (2, None), (2, None)],
        "c": [(2, None), (1, None)],
        "d": [(3, together), (3, together)],
    }
    for label, servers in layout.items():
        with cloud.only(cloud.host(label)):
            for gib, group in servers:
                assert cloud.member.boot(f"{gib}c/{gib}G", group).status == "ACTIVE"


def test_headroom_agrees_with_really_forcing_each_host_down(tight):
    cloud, left = tight, {}
    for host in cloud.fleet():
        fill(cloud)
        told = printed(cloud, "fleet")["headroom"]["hosts"]
        cloud.update_service(host, forced_down=True)
        cloud.command("drain", host, "--lose-disks")
        left[host] = cloud.claims().get(host, 0)
        assert left[host] == {loss["name"]: loss["stranded"] for loss in told["losses"]}.get(
            host, 0
        )

        cloud.update_service(host, forced_down=False, status="enabled")
        for server in cloud.servers():
            cloud.member.remove(server.id)
        cloud.await_violations()
    assert list(left.values()) == [1, 0, 0, 2]
