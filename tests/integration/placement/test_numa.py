"""Cells, pinned CPUs and huge pages, claimed by the scheduler."""

from collections import Counter

import pytest

from tests.support.samples.capabilities import capabilities_xml
from tests.support.sizes import shape
from tests.support.user import statuses

DEDICATED = {"hw:cpu_policy": "dedicated"}


@pytest.mark.hosts(
    rack=shape(
        capabilities=capabilities_xml(cells=2, cores=4, threads=1, memory_mb=8192),
        cpu_dedicated_set="0-7",
        count=4,
    )
)
def test_parallel_pinned_creates_each_get_a_cell(cloud):
    """https://bugs.launchpad.net/bugs/1438238"""
    created = cloud.member.race(8, flavorRef=cloud.flavor("4c/4G", DEDICATED))
    servers = cloud.all_settled()
    assert statuses(servers) == {"ACTIVE": 8}
    fits = [(each.host, cloud.hypervisor(each.host).fits()[each.id]) for each in servers]
    assert len({(host, cell.host_cell) for host, fit in fits for cell in fit.cells}) == 8
    pinned = Counter((host, cpu) for host, fit in fits for cpu in fit.held_cpus)
    assert pinned == {(host, cpu): 1 for host in cloud.fleet() for cpu in range(8)}
    assert cloud.rescheduled(created) == []
