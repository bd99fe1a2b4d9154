"""What counts as usage, and how it is reported."""

import csv
import io
import json
from unittest import mock

import pytest

from hostler.cli.client import Refused
from hostler.ledger import schema
from hostler.ledger import usage as usage_rows
from tests.functional.steps import usage
from tests.functional.steps.moves import LIVE, boot_on, moved
from tests.functional.steps.usage import DAY, FEBRUARY, HOUR, JANUARY, MARCH
from tests.support.sizes import shape

on_sqlite = pytest.mark.databases("sqlite")


@pytest.fixture
def cloud(make_cloud):
    return make_cloud(hosts={"a": "8c/16G", "b": "8c/16G"}, now=JANUARY, **usage.PATIENT)


def at_hour(cloud, hour):
    usage.jump(cloud, JANUARY + hour * HOUR)


def held(cloud, user=None):
    """January's hours of instances, vCPUs and disk. Steps that wait for a timer take seconds."""
    user = user or cloud.member
    own = usage.hours(user).get(user.project_id, {})
    return tuple(round(own.get(name, 0), 2) for name in ("instances", "vcpus", "disk_gb"))


def shown(cloud, start=JANUARY, end=MARCH, **query):
    path = f"/os-simple-tenant-usage/{cloud.member.project_id}"
    return cloud.member.compute("GET", path, **usage.between(start, end), **query)["tenant_usage"]


def records(cloud):
    return cloud.read(lambda db: db.count(schema.usage_records))


@on_sqlite
def test_no_move_rebuild_or_stop_resets_a_period_or_counts_twice(cloud):
    server_id = boot_on(cloud, "a", "2c/1G")
    image_id = cloud.server(server_id).body["image"]["id"]
    actions = [("os-migrateLive", LIVE), ("migrate", None), ("confirmResize", None)]
    for hour, action in enumerate([*actions, ("rebuild", {"imageRef": image_id}), ("os-stop",)], 1):
        at_hour(cloud, hour)
        moved(cloud, server_id, *action)
    lost = cloud.server(server_id).host
    cloud.update_service(lost, forced_down=True)
    at_hour(cloud, 7)
    assert moved(cloud, server_id, "evacuate", {})[1] != lost
    cloud.update_service(lost, forced_down=False)
    at_hour(cloud, 10)
    assert (held(cloud), records(cloud)) == ((10, 20, 10), 0)
    assert shown(cloud)["server_usages"][0]["started_at"] == "2030-01-01T00:00:00.000000"


def test_a_resize_and_its_revert_split_the_period(cloud):
    server_id = cloud.member.boot("1c/1G").id
    at_hour(cloud, 1)
    moved(cloud, server_id, "resize", {"flavorRef": cloud.plane.flavor("4c/2G")})
    at_hour(cloud, 3)
    moved(cloud, server_id, "revertResize")
    at_hour(cloud, 7)
    report = shown(cloud)
    (server,) = report.pop("server_usages")
    assert report == {
        "tenant_id": cloud.member.project_id,
        "start": "2030-01-01T00:00:00.000000",
        "stop": "2030-01-01T07:00:00.000000",
        "total_hours": 7,
        "total_vcpus_usage": 5 + 2 * 4,
        "total_memory_mb_usage": 5 * 1024 + 2 * 2048,
        "total_local_gb_usage": 7,
    }
    sizes = [(each["flavor"], each["vcpus"], each["hours"]) for each in server["hostler:sizes"]]
    assert sizes == [("4c-2G", 4, 2), ("1c-1G", 1, 5)]
    assert (server["flavor"], server["hours"], server["uptime"]) == ("1c-1G", 7, 7 * HOUR)
    assert (server["state"], server["ended_at"]) == ("active", None)


@on_sqlite
def test_a_suspended_server_counts_and_an_offloaded_one_does_not(cloud):
    server_id = cloud.member.boot("2c/1G").id
    for hour, action in enumerate(("suspend", "resume", "shelve"), 1):
        at_hour(cloud, hour)
        moved(cloud, server_id, action)
    at_hour(cloud, 8)
    (server,) = shown(cloud)["server_usages"]
    assert (server["state"], server["ended_at"]) == ("shelved_offloaded", None)
    assert moved(cloud, server_id, "unshelve")[0] == "ACTIVE"
    at_hour(cloud, 10)
    assert held(cloud) == (5, 10, 5)


@on_sqlite
def test_a_server_that_waits_or_failed_counts_nothing(cloud):
    assert cloud.member.boot("99c/1G").status == "ERROR"
    cloud.admin.lease("8c/1G", count=2)
    assert cloud.member.lease("8c/1G", start="best_effort")["state"] == "queued"
    at_hour(cloud, 2)
    assert (held(cloud), shown(cloud), held(cloud, cloud.admin)) == ((0, 0, 0), {}, (4, 32, 4))
    cloud.admin.cancel(next(each for each in cloud.leases() if each["state"] == "running"))
    cloud.all_settled()
    cloud.await_lease(cloud.leases()[0], state="running")
    at_hour(cloud, 3)
    assert held(cloud) == pytest.approx((1, 8, 1), abs=0.02)


@on_sqlite
@pytest.mark.parametrize(("preemption", "disk_hours"), [("suspend", 4), ("requeue", 3)])
def test_a_preempted_server_counts_only_the_disk_that_it_keeps(make_cloud, preemption, disk_hours):
    options = usage.PATIENT | {"leases": {"preemption": preemption}}
    cloud = make_cloud(hosts={"a": "8c/16G"}, now=JANUARY, **options)
    lease = cloud.member.lease("8c/1G", start="best_effort", preemptible=True)
    cloud.all_settled()
    reservation = cloud.admin.lease("8c/1G", start="+02:00:00", duration="01:00:00")
    at_hour(cloud, 2)
    cloud.await_lease(reservation, state="running")
    cloud.settle()
    at_hour(cloud, 3.02)
    cloud.await_lease(lease, state="running")
    cloud.all_settled()
    at_hour(cloud, 4)
    assert held(cloud) == pytest.approx((3, 24, disk_hours), rel=0.02)
    assert len(shown(cloud)["server_usages"]) == 1


@on_sqlite
def test_swap_and_custom_resources_are_recorded_by_name(make_cloud):
    hosts = {"a": shape("8c/16G", resources="CUSTOM_FPGA:4")}
    cloud = make_cloud(hosts=hosts, now=JANUARY, **usage.PATIENT)
    disks = {"disk": 2, "swap": 512, "OS-FLV-EXT-DATA:ephemeral": 3}
    flavor = {"id": "f", "name": "f", "vcpus": 1, "ram": 256, **disks}
    cloud.admin.compute("POST", "/flavors", {"flavor": flavor})
    specs = {"extra_specs": {"resources:CUSTOM_FPGA": "3"}}
    cloud.admin.compute("POST", "/flavors/f/os-extra_specs", specs)
    cloud.member.boot(flavorRef="f")
    at_hour(cloud, 2)
    assert cloud.command("usage", "--csv").stdout.splitlines() == [
        "month,project_id,project_name,instances_hours,vcpus_hours,memory_mb_hours,disk_gb_hours,"
        "CUSTOM_FPGA_hours,swap_mb_hours",
        f"2030-01,{cloud.member.project_id},demo,2.000000,2.000000,512.000000,10.000000,6.000000,"
        "1024.000000",
    ]


def test_records_outlast_their_server_and_totals_outlast_those(make_cloud):
    options = usage.PATIENT | {"retention": {"usage_days": 60}}
    cloud = make_cloud(hosts={"a": "8c/16G"}, now=FEBRUARY - HOUR, **options)
    server_id = cloud.member.boot(name="gone").id
    usage.jump(cloud, FEBRUARY + 2 * HOUR)
    cloud.member.remove(server_id)
    usage.jump(cloud, FEBRUARY + 59 * DAY)
    usage.purge(cloud)
    assert cloud.read(lambda db: db.count(schema.servers)) == 0
    (server,) = shown(cloud)["server_usages"]
    assert (server["name"], server["state"], server["hours"]) == ("gone", "terminated", 3)
    assert server["ended_at"] == "2030-02-01T02:00:00.000000"
    assert shown(cloud, marker=server_id) == {}
    usage.jump(cloud, FEBRUARY + 61 * DAY)
    usage.purge(cloud)
    assert (records(cloud), shown(cloud), held(cloud)) == (0, {}, (1, 1, 1))


@on_sqlite
def test_past_its_limit_of_records_a_project_still_adds_to_its_totals(cloud):
    ids = [cloud.member.boot().id for _ in range(3)]
    at_hour(cloud, 1)
    with mock.patch.object(usage_rows, "MOST_RECORDS", 2):
        for server_id in ids:
            cloud.member.remove(server_id)
    assert (records(cloud), held(cloud)) == (2, (3, 3, 3))


def test_pages_have_each_server_once_and_split_no_project_that_fits(make_cloud):
    options = usage.PATIENT | {"api": {"max_limit": 4}}
    cloud = make_cloud(hosts={"a": "16c/16G"}, now=JANUARY, **options)
    users = [cloud.new_user() for _ in range(3)]
    owners = {user.boot().id: user for _ in range(3) for user in users}
    at_hour(cloud, 1)
    for server_id in list(owners)[2:7]:
        owners[server_id].remove(server_id)

    def listed(**query):
        found = usage.pages(cloud.admin, JANUARY, MARCH, **query)
        return [[s["instance_id"] for p in page for s in p["server_usages"]] for page in found]

    ids = sorted(owners, key=lambda server_id: (owners[server_id].project_id, server_id))
    with mock.patch.object(usage_rows, "_ROWS_AT_ONCE", 1):
        assert listed() == [ids[:3], ids[3:6], ids[6:]]
        assert listed(limit=9) == [ids[:4], ids[4:8], ids[8:]]
    plain = cloud.admin.compute("GET", "/os-simple-tenant-usage", **usage.between(JANUARY, MARCH))
    assert [(p["total_hours"], "server_usages" in p) for p in plain["tenant_usages"]] == [
        (3, False)
    ]


@on_sqlite
def test_a_project_learns_nothing_of_another(cloud):
    cloud.member.boot()
    theirs = cloud.admin.boot().id
    at_hour(cloud, 1)
    assert list(usage.hours(cloud.member)) == [cloud.member.project_id]
    assert len(usage.hours(cloud.admin)) == 2
    with pytest.raises(Refused, match=r"(?i)marker.*HTTP 400"):
        shown(cloud, marker=theirs)


@on_sqlite
@pytest.mark.parametrize(
    ("path", "query", "named"),
    [
        ("/hostler/usage", {"month": "2030-13"}, "month"),
        ("/os-simple-tenant-usage", {}, "start"),
        ("/os-simple-tenant-usage", {"start": "2030-01-02", "end": "2030-01-01"}, "start"),
        ("/os-simple-tenant-usage", {"start": "0001-01-01T00:00+05:00"}, "start"),
        ("/os-simple-tenant-usage", {"start": "2029-01-01", "end": "soon"}, "end"),
    ],
)
def test_a_bad_time_is_named(cloud, path, query, named):
    with pytest.raises(Refused, match=rf"{named}.*HTTP 400"):
        cloud.admin.compute("GET", path, **query)


@on_sqlite
def test_an_empty_project_id_is_not_taken_for_the_list(cloud):
    with pytest.raises(Refused, match="HTTP 404"):
        cloud.admin.compute("GET", "/os-simple-tenant-usage/", **usage.between(JANUARY, MARCH))


@on_sqlite
def test_a_time_to_come_has_no_usage(cloud):
    cloud.member.boot()
    at_hour(cloud, 1)
    assert (shown(cloud, FEBRUARY, MARCH), usage.hours(cloud.admin, "2030-02")) == ({}, {})
    assert cloud.command("usage", "--month", "2030-02").stdout == "Nothing was held in 2030-02.\n"


@on_sqlite
@pytest.mark.parametrize("name", ["=1+1", " @SUM(A1)", "-2", "\t=1", 'a;=1,"b\n=2'])
def test_a_name_stays_text_in_every_form(cloud, name):
    cloud.member.boot("2c/1G")
    at_hour(cloud, 1000)
    its = schema.projects.c.id == cloud.member.project_id
    cloud.ledger.write(lambda tx: tx.update(schema.projects, its, name=name))
    table, as_csv, as_json = (
        cloud.command("usage", "--month", "2030-01", *form).stdout
        for form in ([], ["--csv"], ["--json"])
    )
    assert json.loads(as_json)["projects"][0]["name"] == name
    assert table.splitlines()[2].split()[-4:] == ["744.00", "1,488.00", "744.00", "744.00"]
    for delimiter in ",;":
        _, row = csv.reader(io.StringIO(as_csv), delimiter=delimiter)
        assert not any(cell.strip().startswith(("=", "+", "-", "@")) for cell in row)


@on_sqlite
def test_the_audit_finds_a_server_that_is_not_counted_and_a_repair_counts_it(cloud):
    cloud.member.boot()
    cloud.ledger.write(lambda tx: tx.update(schema.servers, holding=None, holding_since=None))
    at_hour(cloud, 1)
    assert [each["code"] for each in cloud.violations()] == ["usage-period-wrong"]
    repaired = cloud.admin.compute("POST", "/hostler/repair")
    assert repaired["clean"] and [each["action"] for each in repaired["steps"]] == ["restart-usage"]
    at_hour(cloud, 3)
    assert held(cloud) == (2, 2, 2)


@on_sqlite
def test_the_audit_log_says_that_no_host_runs_one(cloud):
    path = "/os-instance_usage_audit_log/2030-01-05 10:00:00"
    log = cloud.admin.compute("GET", path)["instance_usage_audit_log"]
    assert (log["period_beginning"], log["log"]) == ("2029-12-01 00:00:00", {})
    assert sorted(log["hosts_not_run"]) == sorted(cloud.fleet())
