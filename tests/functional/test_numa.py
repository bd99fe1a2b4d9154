"""Cells, pinned CPUs and huge pages, claimed by the scheduler."""

import pytest

from tests.support.samples.capabilities import PAGE_1G, PAGE_2M, capabilities_xml
from tests.support.sizes import shape

DEDICATED = {"hw:cpu_policy": "dedicated"}


def _one_cell(pages, **options):
    return shape(capabilities=capabilities_xml(cells=1, memory_mb=16384, pages=pages), **options)


def _figures(needs):
    return [(need["need"], need["supply"], need["outlook"]) for need in needs]


@pytest.mark.databases("pg")
@pytest.mark.hosts(a=_one_cell({PAGE_1G: 4}), b=_one_cell({PAGE_2M: 1024}))
def test_a_host_without_the_page_size_does_not_end_the_search(cloud):
    """https://bugs.launchpad.net/bugs/1473308"""
    flavor = cloud.flavor("2c/2G", {"hw:mem_page_size": "2MB"})
    first, second = (cloud.member.boot(flavorRef=flavor) for _ in range(2))
    assert (first.status, first.host, second.status) == ("ACTIVE", cloud.host("b"), "ERROR")
    unmet = cloud.unmet(second.id)
    (no_pool,), (used_up,) = unmet[cloud.host("a")], unmet[cloud.host("b")]
    assert no_pool["code"] != used_up["code"]
    assert (no_pool["outlook"], "1 GiB" in no_pool["has"]) == ("never", True)
    assert _figures([used_up]) == [(1024, 0, "not-now")]
    assert "0 of 1024" in used_up["has"]


@pytest.mark.databases("maria")
@pytest.mark.hosts(
    a=shape(
        capabilities=capabilities_xml(siblings={0: [(0, 4), (1, 5), (2,), (3,)]}),
        cpu_dedicated_set="0-5",
    )
)
def test_the_emulators_cpu_is_counted(cloud):
    """https://bugs.launchpad.net/bugs/1744965"""
    isolated = DEDICATED | {"hw:emulator_threads_policy": "isolate"}
    too_large = cloud.member.boot(flavorRef=cloud.flavor("6c/1G", isolated))
    assert _figures(cloud.unmet(too_large.id)[cloud.host("a")]) == [(7, 6, "never")]

    server = cloud.member.boot(flavorRef=cloud.flavor("5c/1G", isolated))
    assert server.status == "ACTIVE"
    assert sorted(cloud.hypervisor(server.host).fits()[server.id].held_cpus) == list(range(6))
    further = cloud.member.boot(flavorRef=cloud.flavor("1c/1G", DEDICATED))
    assert _figures(cloud.unmet(further.id)[cloud.host("a")]) == [(1, 0, "not-now")]


def _with_a_reserved_page(ratio):
    reserved = "node:0,size:1GB,count:1"
    host = _one_cell({PAGE_1G: 4}, reserved_huge_pages=reserved, ram_allocation_ratio=ratio)
    return pytest.param(ratio, marks=pytest.mark.hosts(a=host))


@pytest.mark.databases("sqlite")
@pytest.mark.parametrize("ram_ratio", [_with_a_reserved_page(1), _with_a_reserved_page(2)])
def test_reserved_huge_pages_are_not_free(cloud, ram_ratio):
    """https://bugs.launchpad.net/bugs/1543149"""
    two, one = (cloud.flavor(size, {"hw:mem_page_size": "1GB"}) for size in ("1c/2G", "1c/1G"))
    servers = [cloud.member.boot(flavorRef=flavor) for flavor in (two, two, one)]
    assert [server.status for server in servers] == ["ACTIVE", "ERROR", "ACTIVE"]
    assert _figures(cloud.unmet(servers[1].id)[cloud.host("a")]) == [(2, 1, "not-now")]

    cloud.member.remove(servers[0].id)
    assert cloud.member.boot(flavorRef=two).status == "ACTIVE"
