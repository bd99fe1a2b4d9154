"""Services, hosts, hypervisors and zones: four views of the same fleet."""

import json

import pytest

from hostler.ledger import change_log, claims, hosts, servers
from hostler.ledger.hosts import processes
from hostler.model.allocations import Amounts, Claim
from hostler.model.hosts import Role
from tests.support import values

UNKNOWN = "99999999-9999-4999-8999-999999999999"
NAMED = {"host": "a-1", "binary": "nova-compute"}
GUEST = values.server(host="a-1", name="guest")


@pytest.fixture(autouse=True)
def fleet(api):
    plain = values.inventory(reserved_host_memory_mb=512)
    east = values.inventory(availability_zone="east")
    with api.ledger.transaction() as tx:
        hosts.report(tx, {"a-1": ("agent", plain), "a-2": ("agent", plain), "b": ("agent", east)})
        for role in Role:
            processes.beat(tx, role, ["agent" if role is Role.AGENT else "control"])
        servers.add(tx, [GUEST])
        claims.add(tx, [Claim(GUEST.id, "a-1", Amounts(1400, 1024, 1025))])


def host(api, name="a-1"):
    with api.ledger.read() as db:
        return hosts.get_many(db, [name])[name]


def services(api, query="", version=None):
    return api.admin.get(f"/os-services{query}", version=version, expect=200).json["services"]


def hypervisor_names(reply):
    return [view["hypervisor_hostname"] for view in reply.json["hypervisors"]]


@pytest.mark.parametrize(
    "path",
    [
        "/os-services",
        "/os-hosts",
        "/os-hosts/a-1",
        "/os-hosts/a-1/reboot",
        "/os-hypervisors",
        "/os-hypervisors/detail",
        "/os-hypervisors/statistics",
        "/os-hypervisors/1",
        "/os-hypervisors/1/uptime",
        "/os-hypervisors/a/search",
        "/os-hypervisors/a/servers",
        "/os-availability-zone/detail",
        "/os-aggregates",
    ],
)
def test_only_admins_see_hosts(api, path):
    api.member.get(path, expect=403)


def test_services_are_listed_with_ids_of_their_own(api):
    found = services(api)
    assert [(view["binary"], view["host"], view["zone"], view["state"]) for view in found] == [
        ("hostler-conductor", "control", "internal", "up"),
        ("hostler-scheduler", "control", "internal", "up"),
        ("nova-compute", "a-1", "nova", "up"),
        ("nova-compute", "a-2", "nova", "up"),
        ("nova-compute", "b", "east", "up"),
    ]
    assert len({view["id"] for view in found}) == 5
    assert "forced_down" not in found[0] and "forced_down" in services(api, version="2.11")[0]
    assert services(api, "?binary=nova-compute") == found[2:]
    assert services(api, "?host=control") == found[:2]
    assert services(api, "?host=control&binary=nova-compute") == []


def test_a_silent_scheduler_is_down(api):
    later = api.ledger.clock() + api.conf.service_down_time + 1
    api.ledger.clock = lambda: later
    assert services(api, "?binary=hostler-scheduler")[0]["state"] == "down"


def test_the_old_forms_of_a_service_update(api):
    with api.ledger.read() as db:
        before = change_log.revision(db)
    reasoned = NAMED | {"disabled_reason": "fans"}
    reply = api.admin.put("/os-services/disable-log-reason", reasoned)
    assert reply.json == {"service": reasoned | {"status": "disabled"}}
    assert (host(api).disabled, host(api).disabled_reason) == (True, "fans")
    with api.ledger.read() as db:
        assert change_log.since(db, before, change_log.revision(db)).hosts == ("a-1",)
    api.admin.put("/os-services/enable", NAMED, expect=200)
    assert (host(api).disabled, host(api).disabled_reason) == (False, None)
    api.admin.put("/os-services/disable", NAMED, expect=200)
    assert host(api).disabled

    forced = NAMED | {"forced_down": "true"}
    api.admin.put("/os-services/force-down", forced, version="2.10", expect=404)
    reply = api.admin.put("/os-services/force-down", forced, version="2.11")
    assert reply.json == {"service": NAMED | {"forced_down": True}}
    assert services(api, "?host=a-1")[0]["state"] == "down"
    api.admin.put("/os-services/enable", NAMED | {"host": "none"}, expect=404)
    api.member.put("/os-services/enable", NAMED, expect=403)


def test_a_service_update_from_2_53(api):
    def update(**change):
        path = f"/os-services/{services(api, '?host=a-1', '2.53')[0]['id']}"
        view = api.admin.put(path, change, version="2.53", expect=200).json["service"]
        assert [view] == services(api, "?host=a-1", "2.53")
        return view["status"], view["disabled_reason"], view["state"], view["forced_down"]

    assert update(status="disabled", disabled_reason="fans") == ("disabled", "fans", "up", False)
    assert update(status="disabled", forced_down=True) == ("disabled", "fans", "down", True)
    assert update(status="enabled", forced_down="no") == ("enabled", None, "up", False)


def test_service_update_refusals(api):
    scheduler = services(api, "?binary=hostler-scheduler", "2.53")[0]["id"]
    for service_id, change, status in [
        (host(api).uuid, {}, 400),
        (host(api).uuid, {"status": "enabled", "disabled_reason": "x"}, 400),
        (host(api).uuid, {"forced_down": True, "disabled_reason": "x"}, 400),
        (scheduler, {"status": "disabled"}, 400),
        ("2", {"status": "disabled"}, 400),
        (UNKNOWN, {"status": "disabled"}, 404),
    ]:
        api.admin.put(f"/os-services/{service_id}", change, version="2.53", expect=status)
    assert host(api).up and not host(api).disabled
    api.admin.delete("/os-services/2", expect=409)


def test_hosts_until_2_42(api):
    assert api.admin.get("/os-hosts?zone=east", version="2.42").json == {
        "hosts": [{"host_name": "b", "service": "compute", "zone": "east"}]
    }
    assert len(api.admin.get("/os-hosts?zone=").json["hosts"]) == 5
    api.admin.get("/os-hosts", version="2.43", expect=404)
    rows = [row["resource"] for row in api.admin.get("/os-hosts/a-1").json["host"]]
    assert [(row["project"], row["cpu"], row["memory_mb"], row["disk_gb"]) for row in rows] == [
        ("(total)", 8, 16384, 1000),
        ("(used_now)", 2, 1536, 2),
        ("(used_max)", 2, 1024, 2),
        (GUEST.project_id, 2, 1024, 2),
    ]


def test_a_host_can_be_disabled_but_not_powered(api):
    both = {"status": "disable", "maintenance_mode": "enable"}
    api.admin.put("/os-hosts/none", both, expect=404)
    api.admin.put("/os-hosts/a-1", both, expect=501)
    api.admin.put("/os-hosts/a-1", {}, expect=400)
    api.admin.get("/os-hosts/a-1/shutdown", expect=501)
    api.admin.get("/os-hosts/none/startup", expect=404)
    assert not host(api).disabled
    reply = api.admin.put("/os-hosts/a-1", {"status": "Disable"})
    assert reply.json == {"host": "a-1", "status": "disabled"} and host(api).disabled


def test_a_hypervisor_by_microversion(api):
    def show(version):
        key = host(api).uuid if version >= "2.53" else host(api).id
        view = api.admin.get(f"/os-hypervisors/{key}", version=version).json["hypervisor"]
        assert (
            view == api.admin.get("/os-hypervisors/detail", version=version).json["hypervisors"][0]
        )
        assert view["id"] == key
        assert view["service"]["id"] == services(api, "?host=a-1", version)[0]["id"]
        return view

    assert json.loads(show("2.27")["cpu_info"]) == show("2.28")["cpu_info"] == {"arch": "x86_64"}
    figures = {
        "vcpus": 8,
        "vcpus_used": 2,
        "memory_mb_used": 1536,
        "free_ram_mb": 14848,
        "local_gb_used": 2,
        "free_disk_gb": 998,
        "running_vms": 1,
        "current_workload": 1,
    }
    assert figures.items() <= show("2.87").items()
    assert not show("2.88").keys() & {"cpu_info", *figures} and "uptime" in show("2.88")


@pytest.mark.parametrize(
    ("version", "path", "status"),
    [
        ("2.52", f"/{UNKNOWN}", 404),
        ("2.52", "/9999999999", 404),
        ("2.53", "/a-1", 400),
        ("2.53", f"/{UNKNOWN}", 404),
        ("2.52", "/none/search", 404),
        ("2.53", "/a/search", 404),
        ("2.88", "/statistics", 404),
        ("2.33", "?marker=99", 400),
        ("2.53", "?marker=1", 400),
        ("2.53", "?hypervisor_hostname_pattern=none", 404),
        ("2.53", "?hypervisor_hostname_pattern=a&limit=1", 400),
        ("2.53", "?with_servers=perhaps", 400),
    ],
)
def test_hypervisor_refusals(api, version, path, status):
    api.admin.get(f"/os-hypervisors{path}", version=version, expect=status)


@pytest.mark.parametrize("version", ["2.33", "2.53"])
def test_hypervisors_are_paged(api, version):
    first = api.admin.get("/os-hypervisors/detail?limit=2", version=version)
    link = first.json["hypervisors_links"][0]["href"].removeprefix("http://cloud.test")
    second = api.admin.get(link, version=version)
    assert (hypervisor_names(first), hypervisor_names(second)) == (["a-1", "a-2"], ["b"])
    assert "hypervisors_links" not in second.json


def test_hypervisors_are_searched_with_their_servers(api):
    def servers_at(path, version):
        views = api.admin.get(f"/os-hypervisors{path}", version=version).json["hypervisors"]
        return [view.get("servers") for view in views]

    guests = [{"uuid": GUEST.id, "name": "guest"}]
    query = "?hypervisor_hostname_pattern=a-&with_servers=true"
    assert hypervisor_names(api.admin.get("/os-hypervisors/a-/search")) == ["a-1", "a-2"]
    assert servers_at("/a-/servers", "2.52") == servers_at(query, "2.53") == [guests, None]
    assert servers_at(f"/detail{query}", "2.75") == [guests, []]


def test_statistics_leave_out_disabled_hosts(api):
    api.admin.put("/os-services/disable", NAMED | {"host": "b"})
    sums = api.admin.get("/os-hypervisors/statistics").json["hypervisor_statistics"]
    assert [sums[key] for key in ("count", "vcpus", "memory_mb_used", "running_vms")] == [
        2,
        16,
        2048,
        1,
    ]


def test_uptime_needs_a_host_that_is_up(api):
    path = f"/os-hypervisors/{host(api).id}/uptime"
    assert api.admin.get(path).json["hypervisor"]["uptime"].startswith("up as of 20")
    api.ledger.write(lambda tx: hosts.mark_unheard(tx, ["agent"]))
    api.admin.get(path, expect=400)


def test_a_zone_is_available_while_it_has_an_enabled_host(api):
    api.admin.put("/os-services/disable", NAMED | {"host": "b"})
    assert api.reader.get("/os-availability-zone").json["availabilityZoneInfo"] == [
        {"zoneName": "east", "zoneState": {"available": False}, "hosts": None},
        {"zoneName": "nova", "zoneState": {"available": True}, "hosts": None},
    ]
    zones = api.admin.get("/os-availability-zone/detail").json["availabilityZoneInfo"]
    by_name = {zone["zoneName"]: zone["hosts"] for zone in zones}
    assert by_name["east"] is None and list(by_name["nova"]) == ["a-1", "a-2"]
    assert list(by_name["internal"]["control"]) == ["hostler-conductor", "hostler-scheduler"]
    assert by_name["nova"]["a-1"]["nova-compute"]["available"] is True
