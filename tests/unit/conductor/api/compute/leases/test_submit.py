import pytest

from hostler.ledger import flavors
from hostler.model.leases import LeaseKind, LeaseState, Terms
from hostler.model.servers import Fault
from hostler.model.text.times import iso_time
from tests.support import values
from tests.support.api import FLAVOR, PROJECT
from tests.unit.conductor.api.compute.leases.leasing import change, stored, submit, submitted
from tests.unit.conductor.api.compute.servers.test_boot_policy import with_policy


@pytest.fixture
def api(api):
    """With a flavor that bounds none of the sizes here."""
    api.ledger.write(lambda tx: flavors.add(tx, values.flavor(8, 8192, 80)))
    return api


def decide(api, **changes):
    api.operations.leases.await_decision = lambda lease_id, _: change(api, lease_id, **changes)


def test_a_submission_makes_a_lease_and_its_servers(api):
    terms = {"start": " Best_Effort", "duration": 90, "preemptible": True}
    reply = submit(api.member, count=3, **terms)
    lease = reply.json["lease"]
    assert reply.headers["location"].endswith(f"/leases/{lease['id']}")
    assert (lease["state"], lease["count"], lease["project_id"]) == ("pending", 3, PROJECT)
    row = stored(api, lease["id"])
    assert row.terms == Terms(
        kind=LeaseKind.BEST_EFFORT, duration=90, preemptible=True, limited=True
    )
    assert not row.keeps_errors
    listed = api.member.get("/servers").json["servers"]
    assert sorted(server["id"] for server in listed) == lease["servers"]


def test_the_status_tells_the_decision(api):
    decide(api, state=LeaseState.RUNNING)
    assert submitted(api.member, expect=201)["state"] == "running"
    fault = Fault(message="It needs more memory.", detail="host-1 is full", at=0)
    decide(api, state=LeaseState.REFUSED, fault=fault)
    assert submit(api.member, expect=409).message == "It needs more memory."


def test_a_repeat_gets_the_same_lease_though_its_start_has_passed(api):
    now = api.ledger.clock()
    fields = {"start": iso_time(now + 10), "headers": {"Idempotency-Key": "k"}}
    first = submitted(api.member, **fields)
    api.ledger.clock = lambda: now + 600
    assert submitted(api.member, **fields)["id"] == first["id"]
    assert "in the past" in submit(api.member, 400, start=fields["start"]).message


def test_bad_submissions_are_refused_by_name_and_leave_nothing(api):
    pinned = {"hw:cpu_policy": "dedicated"}
    for fields, named in [
        ({"start": "tomorrow"}, "start must"),
        ({"duration": 0}, "duration must"),
        ({"start": "+01:00:00", "preemptible": "yes"}, "preemptible: "),
        ({"flavor": FLAVOR.id, "resources": {"memory_mb": 64}}, "lease.flavor"),
        ({"networks": ["2" * 8 + "-2222" * 3 + "-" + "2" * 12]}, "networks: network 2222"),
        ({"availability_zone": "nova:host-1"}, "lease.availability_zone"),
        ({"requirements": "FREE_CPU >"}, "requirements"),
        ({"rank": "1 +"}, "rank"),
        ({"flavor": "huge"}, "flavor: flavor huge could not"),
        *(({"resources": {"memory_mb": 64, "cpu": cpu}}, "cpu") for cpu in (0, 0.0015, "9999")),
        ({"resources": {"memory_mb": 64, "cpu": 0.01, "vcpus": 64}}, "at least 3.2"),
        ({"resources": {"memory_mb": 64, "cpu": 0.5, "extra_specs": pinned}}, "are pinned"),
        ({"resources": {"memory_mb": 64, "extra_specs": {"hw:numa_nods": 1}}}, "hw:numa_nods"),
    ]:
        assert named in submit(api.member, 400, **fields).message
    assert api.member.get("/leases?all").json == {"leases": []}


@pytest.mark.parametrize(
    ("given", "cpu", "vcpus"),
    [({}, 1, 1), ({"cpu": 0.4}, 0.4, 1), ({"cpu": "2.007"}, 2.007, 3), ({"vcpus": 4}, 4, 4)],
)
def test_cpu_and_vcpus_default_to_each_other(api, given, cpu, vcpus):
    lease = submitted(api.member, resources={"memory_mb": 64} | given)
    assert lease["resources"] == {"cpu": cpu, "vcpus": vcpus, "memory_mb": 64, "disk_gb": 1}


def test_the_disk_is_by_default_what_the_image_needs(api):
    body = {"disk_format": "raw", "container_format": "bare", "min_disk": 7}
    image_id = api.member.post("/image/v2/images", body, expect=201).json["id"]
    api.member.put(f"/image/v2/images/{image_id}/file", b"[]" * 512, expect=204)
    fields = {"image": image_id, "resources": {"memory_mb": 64}}
    assert submitted(api.member, **fields)["resources"]["disk_gb"] == 7
    assert submit(api.stranger, 400, **fields).message.startswith("image: ")


def test_equal_sizes_give_equal_flavors(api):
    def flavor(**given):
        lease = submitted(api.member, resources={"memory_mb": 64} | given)
        return stored(api, lease["id"]).spec.flavor

    specs = [("hw:cpu_cores", 2), ("hw:cpu_sockets", "1")]
    first = flavor(cpu=2, extra_specs=dict(specs))
    assert first == flavor(vcpus="2", disk_gb=1, extra_specs=dict(reversed(specs)))
    assert first.id != flavor(cpu=2).id


def test_specs_that_choose_hosts_are_for_admins(api):
    for key, value in [("capabilities:host", "host-1"), ("trait:CUSTOM_GOLD", "required")]:
        resources = {"memory_mb": 64, "extra_specs": {key: value}}
        assert "host_specs" in submit(api.member, 403, resources=resources).message
        submit(api.admin, resources=resources)


def test_policy_can_keep_users_to_stored_flavors(make_api, tmp_path):
    api = with_policy(make_api, tmp_path, {"os_compute_api:hostler:leases:create:own_size": "!"})
    assert "own_size" in submit(api.member, 403, resources={"memory_mb": 64}).message
    submit(api.member)


def test_a_lease_is_no_way_round_the_rule_on_creating_servers(make_api, tmp_path):
    api = with_policy(make_api, tmp_path, {"os_compute_api:servers:create": "!"})
    assert "servers:create" in submit(api.member, 403).message


def test_only_an_admin_s_expressions_read_host_names(api):
    named = [{"requirements": 'FREE_CPU > 1 & !(hostname != "h*")'}, {"rank": "-Name"}]
    for fields in named:
        assert "requested_destination" in submit(api.member, 403, **fields).message
        submit(api.admin, **fields)
    lease = submitted(api.member, requirements=" ARCH = NAME ", rank=" ")
    hints = stored(api, lease["id"]).spec.hints
    assert (hints.requirements, hints.rank) == ("ARCH = NAME", None)
