"""A pinned server, as its topology and the views of its host show it."""

import pytest

from hostler.cli import fleet
from hostler.cli.output import Terminal
from hostler.ledger import hosts
from tests.support.api import PROJECT
from tests.support.samples import pinned


@pytest.fixture(autouse=True)
def path(api):
    with api.ledger.transaction() as tx:
        hosts.report(tx, {"nfv": ("agent", pinned.INVENTORY)})
        return f"/servers/{pinned.place(tx, 'nfv', pinned.fit(), project_id=PROJECT)}/topology"


def test_only_admins_see_host_cells_and_pins(api, path):
    node = {"memory_mb": 1024, "vcpu_set": [0, 1, 2], "siblings": [[0, 1]]}
    assert api.reader.get(path, version="2.78").json == {"nodes": [node], "pagesize_kb": 2048}
    on_host = {"host_node": 0, "cpu_pinning": {"0": 1, "1": 9}}
    assert api.admin.get(path, version="2.78").json["nodes"] == [node | on_host]
    api.stranger.get(path, version="2.78", expect=404)
    api.admin.get(path, version="2.77", expect=404)


def test_a_server_without_a_fit_has_no_nodes(api):
    reply = api.member.get(f"/servers/{api.member.boot()}/topology", version="2.78")
    assert reply.json == {"nodes": [], "pagesize_kb": None}


def test_usage_counts_dedicated_cpus_and_huge_pages(api):
    view = api.admin.get("/os-hypervisors/1", version="2.28").json["hypervisor"]
    figures = [view[key] for key in ("vcpus", "vcpus_used", "memory_mb", "memory_mb_used")]
    assert figures == [16, 4, 16384, 2048]
    assert view["cpu_info"] == {
        "arch": "x86_64",
        "model": "Model-T",
        "vendor": "Acme",
        "features": ["vmx"],
        "topology": {"cells": 2, "cores": 4, "threads": 2},
    }
    rows = [row["resource"] for row in api.admin.get("/os-hosts/nfv").json["host"]]
    assert [(row["project"], row["cpu"], row["memory_mb"]) for row in rows] == [
        ("(total)", 16, 16384),
        ("(used_now)", 4, 2048),
        ("(used_max)", 4, 1024),
        (PROJECT, 4, 1024),
    ]


def test_the_fleet_shows_what_only_some_hosts_have(api, capsys):
    (host,) = api.admin.get("/hostler/fleet").json["hosts"]
    keys = ("vcpus", "pinned_cpus", "huge_pages_mb", "CUSTOM_FPGA")
    gauges = [(host["claimed"][key], host["capacity"][key]) for key in keys]
    assert gauges == [(1, 2), (3, 14), (1024, 5120), (1, 2)]
    fleet.show(Terminal(), [host, host | {"name": "other", "rack": "[red]"}])
    assert capsys.readouterr().out.splitlines()[2::2] == [
        "  rack r1, pinned CPUs 3/14, huge pages GiB 1/5, CUSTOM_FPGA 1/2",
        "  rack [red], pinned CPUs 3/14, huge pages GiB 1/5, CUSTOM_FPGA 1/2",
        "  2 racks, pinned CPUs 6/28, huge pages GiB 2/10, CUSTOM_FPGA 2/4",
    ]
