"""Explanations, in the fault, in the scheduler's log and from `hostler explain`."""

import pytest

from tests.functional.steps.explain import explain
from tests.support.samples.capabilities import capabilities_xml
from tests.support.sizes import shape
from tests.support.user import per_host, statuses


@pytest.mark.backends("mariadb-redis")
@pytest.mark.hosts(
    plain="5c/64G",
    cells=shape(
        capabilities=capabilities_xml(cores=5, threads=1),
        cpu_dedicated_set="0-2,5-7",
        cpu_shared_set="3-4,8-9",
        count=2,
    ),
)
@pytest.mark.parametrize(
    ("specs", "room", "advice"),
    [
        # Two pins waste the third CPU of a cell; split over two cells, they waste none.
        ({"hw:cpu_policy": "dedicated"}, 4, ("hw:numa_nodes", "2")),
        ({}, 6, ("count", "6")),
    ],
)
def test_a_dry_run_claims_nothing_and_counts_what_would_fit(cloud, specs, room, advice):
    flavor = cloud.flavor("2c/1G", specs)
    output = explain(cloud, "--flavor", flavor, "--count=3", "--availability-zone", cloud.zone)
    assert f"There is room for {room - 3} more, {room} in all." in output

    def dry_run(count):
        body = {"flavor_id": flavor, "count": count, "availability_zone": cloud.zone}
        return cloud.admin.compute("POST", "/hostler/explain", body)

    too_many, foreseen = dry_run(room + 1), dry_run(room)
    assert (too_many["outcome"], too_many["hosts"], too_many["room"]) == ("refused", [], room)
    suggestion = too_many["refusal"]["suggestion"]
    assert (suggestion["setting"], suggestion["value"]) == advice
    assert (cloud.claims(), cloud.servers()) == ({}, [])

    cloud.member.race(room + 1, flavorRef=flavor)
    servers = cloud.all_settled()
    assert statuses(servers) == {"ACTIVE": room, "ERROR": 1}
    assert sorted(per_host(servers).elements()) == sorted(foreseen["hosts"])
    assert dry_run(1)["room"] == 0
