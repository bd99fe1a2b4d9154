"""Disk that hosts share counts once in all that adds it up."""

import pytest

from conductor import aggregates
from hostler.cli import fleet
from hostler.ledger import aggregates as aggregate_rows
from hostler.ledger import claims, hosts, metrics
from hostler.model.allocations import Amounts, Claim
from hostler.model.errors import Conflict
from tests.support import values

GIB = 1024


@pytest.fixture
def pool(api):
    reports = dict.fromkeys("ab", ("agent", values.inventory(disk_gb=100, storage="nfs")))
    with api.ledger.transaction() as tx:
        hosts.report(tx, reports | {"local": ("agent", values.inventory(disk_gb=10))})
        claims.add(tx, [Claim(values.new_id(), name, Amounts(disk_mb=30 * GIB)) for name in "ab"])
    return api


def test_hypervisors_show_what_their_pool_has_left(pool):
    shown = pool.admin.get("/os-hypervisors/detail").json["hypervisors"]
    assert [each["free_disk_gb"] for each in shown] == [40, 40, 10]
    sums = pool.admin.get("/os-hypervisors/statistics").json["hypervisor_statistics"]
    assert (sums["local_gb"], sums["local_gb_used"], sums["free_disk_gb"]) == (110, 60, 50)


def test_the_fleet_and_the_metrics_count_a_pool_once(pool):
    shown = pool.admin.get("/hostler/fleet").json["hosts"]
    figures = {"id": "nfs", "claimed_mb": 60 * GIB, "capacity_mb": 100 * GIB}
    assert [host.get("storage_pool") for host in shown] == [figures, figures, None]
    assert fleet._gauge(shown, "disk_mb", GIB).figures == "60/110"
    with pool.ledger.read() as db:
        assert sum(each.capacity.disk_mb for each in metrics.of_hosts(db)) == 110 * GIB


def test_an_aggregate_cannot_take_a_pools_capacity_below_its_claims(pool):
    with (
        pytest.raises(Conflict, match="nfs has claims for 61440 MiB"),
        pool.ledger.transaction() as tx,
    ):
        made = aggregate_rows.add(tx, "half", {})
        aggregates.add_host(tx, made, "a", "nova")
        aggregates.update(tx, made, "half", {"disk_allocation_ratio": "0.5"}, "nova")
