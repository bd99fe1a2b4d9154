"""What a member's leases may ask for."""

import pytest

from hostler.ledger import flavors
from tests.support import values
from tests.support.api import PROJECT
from tests.unit.conductor.api.compute.leases.leasing import stored, submit, submitted

PINNED, HUGE = {"hw:cpu_policy": "dedicated"}, {"hw:mem_page_size": "2MB"}


def offer(api, name, vcpus=4, memory_mb=4096, root_gb=40, public=True, **specs):
    flavor = values.flavor(vcpus, memory_mb, root_gb, id=name, name=name, public=public, **specs)
    api.ledger.write(lambda tx: flavors.add(tx, flavor))


def test_a_member_books_a_year_ahead_and_an_admin_further(api):
    assert stored(api, submitted(api.member, start=f"+{365 * 24}:00:00")["id"]).terms.limited
    far = {"start": "2126-01-01 00:00:00", "duration": 1}
    assert "within 366 days" in submit(api.member, 403, **far).message
    server = {"name": "vm", "flavorRef": "1", "imageRef": values.IMAGE.id}
    api.member.post("/servers", {"server": server, "os:scheduler_hints": far}, expect=403)
    assert not stored(api, submitted(api.admin, **far)["id"]).terms.limited


def test_no_project_fills_the_queue_for_the_others(make_api):
    api = make_api(leases={"max_open": 8})

    def taken(client):
        return [submit(client, None, start="best_effort").status for _ in range(8)].count(202)

    assert (taken(api.member), taken(api.stranger)) == (4, 2)
    assert "its share of [leases] max_open" in submit(api.member, 429).message
    assert taken(api.admin) == 2


def test_the_servers_that_a_project_has_waiting_are_bounded(make_api):
    api = make_api(leases={"max_waiting_servers": 5})
    first = submitted(api.member, start="best_effort", count=5)
    assert "max_waiting_servers" in submit(api.member, 429, start="best_effort").message
    submit(api.stranger, start="best_effort")
    api.member.delete(f"/leases/{first['id']}", expect=204)
    submit(api.member, start="best_effort")


@pytest.mark.parametrize(
    ("size", "words"),
    [
        ({"vcpus": 5}, "4 vCPUs and not 5"),
        ({"vcpus": 1, "cpu": 4.5}, "4 vCPUs and not 4.5"),
        ({"vcpus": 8, "cpu": 1}, "4 vCPUs and not 8"),
        ({"vcpus": 2, "memory_mb": 4097}, "4096 MiB of memory and not 4097"),
        ({"vcpus": 2, "disk_gb": 1900}, "40 GiB of disk and not 1900"),
        ({"vcpus": 2, "extra_specs": PINNED}, "0 pinned CPUs and not 2"),
        ({"vcpus": 2, "extra_specs": HUGE}, "no huge pages"),
        ({"vcpus": 2, "extra_specs": {"hw:mem_page_size": "any"}}, "no huge pages"),
    ],
)
def test_an_own_size_gets_no_more_than_a_flavor(api, size, words):
    offer(api, "plain")
    offer(api, "private", 64, 65_536, 2000, public=False, extra_specs=PINNED | HUGE)
    resources = {"memory_mb": 2048} | size
    assert f"plain, has {words}" in submit(api.member, 403, resources=resources).message
    assert api.member.get("/leases?all").json == {"leases": []}
    submit(api.admin, resources=resources)


def test_a_private_flavor_raises_the_bound_only_for_its_projects(api):
    offer(api, "private", public=False, extra_specs=PINNED | HUGE)
    api.ledger.write(lambda tx: flavors.grant(tx, "private", PROJECT))
    resources = {"vcpus": 2, "memory_mb": 2048, "extra_specs": PINNED | HUGE}
    submit(api.member, resources=resources)
    submit(api.stranger, 403, resources=resources)
    for more, words in [
        ({"hw:mem_page_size": "1GB"}, "huge pages of 2048 KiB only"),
        ({"hw:cpu_thread_policy": "isolate"}, "no isolated cores"),
    ]:
        greedy = resources | {"extra_specs": PINNED | HUGE | more}
        assert words in submit(api.member, 403, resources=greedy).message


def test_a_large_claim_with_few_vcpus_is_no_way_round_the_quota(api):
    offer(api, "plain")
    resources = {"cpu": 4, "vcpus": 1, "memory_mb": 64}
    submit(api.member, resources=resources)
    api.admin.put(f"/os-quota-sets/{PROJECT}", {"quota_set": {"cores": 3}}, expect=200)
    assert "The quota cores" in submit(api.member, 403, resources=resources).message


def test_the_best_of_two_flavors_is_not_a_size(api):
    offer(api, "wide", vcpus=16, memory_mb=1024)
    offer(api, "tall", vcpus=1, memory_mb=16_384)
    submit(api.member, 403, resources={"vcpus": 16, "memory_mb": 16_384})


def test_an_image_brings_no_pins_that_every_flavor_forbids(api):
    api.admin.delete("/flavors/1", expect=202)
    offer(api, "shared", extra_specs={"hw:cpu_policy": "shared"})
    body = {"disk_format": "raw", "container_format": "bare", "hw_cpu_policy": "dedicated"}
    image_id = api.member.post("/image/v2/images", body, expect=201).json["id"]
    api.member.put(f"/image/v2/images/{image_id}/file", b"[]" * 512, expect=204)
    refusal = submit(api.member, 403, image=image_id, resources={"memory_mb": 64})
    assert "0 pinned CPUs and not 1" in refusal.message


def test_an_own_size_is_no_way_round_the_flavors_limits(api):
    def limits(**size):
        lease = submitted(api.member, resources={"memory_mb": 64} | size)
        return stored(api, lease["id"]).spec.needs.limits

    api.admin.delete("/flavors/1", expect=202)
    offer(api, "large", extra_specs={"quota:disk_total_iops_sec": "500", "quota:cpu_shares": "50"})
    offer(api, "free", vcpus=1)
    assert limits(vcpus=1) == ()
    assert limits(vcpus=2) == (("cpu_shares", 50), ("disk_total_iops_sec", 500))
    assert limits(vcpus=2, cpu=0.5) == (("disk_total_iops_sec", 500),)


def test_an_own_size_locks_its_memory_only_if_a_flavor_does(api):
    specs = {"hw:mem_page_size": "small", "hw:locked_memory": "true"}
    resources = {"memory_mb": 64, "extra_specs": specs}
    assert "no locked memory" in submit(api.member, 403, resources=resources).message
    offer(api, "locked", extra_specs=specs)
    submit(api.member, resources=resources)


def test_an_own_size_is_real_time_only_if_a_flavor_is(api):
    specs = PINNED | {"hw:cpu_realtime": "yes", "hw:cpu_realtime_mask": "1"}
    resources = {"vcpus": 2, "memory_mb": 64, "extra_specs": specs}
    offer(api, "pinned", extra_specs=PINNED)
    assert "0 real-time vCPUs and not 1" in submit(api.member, 403, resources=resources).message
    offer(api, "real-time", extra_specs=specs)
    submit(api.member, resources=resources)
