"""`hostler rebalance`, with real services."""

from collections import Counter

from tests.functional.steps.rebalance import printed
from tests.integration.own_cloud import own_cloud
from tests.support.sizes import shape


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
