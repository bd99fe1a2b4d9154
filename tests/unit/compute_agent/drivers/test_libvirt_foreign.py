"""What foreign domains take from a host that has two cells and huge pages."""

from xml.etree.ElementTree import fromstring

import pytest

from compute_agent.drivers.libvirt.host import foreign
from hostler.conf.capabilities import Hardware
from hostler.conf.inventory import make_inventory
from hostler.model.hosts import CpuInfo
from hostler.model.topology import Cell, Pool

POOLS = (Pool(4, 2**20), Pool(2048, 100), Pool(2**20, 4))
CELLS = (Cell(0, ((0,), (1,), (2,)), POOLS), Cell(1, ((3,), (4,), (5,)), POOLS))
SETS = {"cpu_shared_set": (0, 3), "cpu_dedicated_set": (1, 2, 4, 5), "cpu_allocation_ratio": 2.0}
HOST = make_inventory(Hardware("x86_64", CpuInfo(), CELLS), 10, SETS)
ON_1 = "<numatune><memory nodeset='1'/></numatune>"
HUGE = "<memoryBacking><hugepages>{}</hugepages></memoryBacking>"


def left(more, memory_mb=64):
    domain = fromstring(f"<domain><memory>{memory_mb * 1024}</memory>{more}</domain>")
    return foreign.without(HOST, [foreign.use_of(domain)], 0)


@pytest.mark.parametrize(
    ("more", "dedicated", "reserved"),
    [
        ("<vcpu>3</vcpu>", (1, 2, 4, 5), 2),
        ("<vcpu current='1'>64</vcpu>", (1, 2, 4, 5), 1),
        ("<vcpu>64</vcpu>", (1, 2, 4, 5), 2),
        ("<vcpu cpuset='1-2'>2</vcpu>", (4, 5), 0),
        ("<vcpu cpuset='0-1'>2</vcpu>", (2, 4, 5), 1),
        ("<cputune><vcpupin vcpu='0' cpuset='4'/><emulatorpin cpuset='5'/></cputune>", (1, 2), 0),
    ],
)
def test_cpus(more, dedicated, reserved):
    found = left(more)
    assert (found.cpu_dedicated_set, found.reserved_host_cpus) == (dedicated, reserved)
    assert found.total.cpu_milli == HOST.total.cpu_milli


@pytest.mark.parametrize(
    ("more", "ordinary_mb", "pages"),
    [
        ("", 64, [0, 0, 0, 0, 0, 0]),
        (ON_1, 64, [0, 0, 0, 16384, 0, 0]),
        (ON_1 + HUGE.format(""), 0, [0, 0, 0, 0, 32, 0]),
        (HUGE.format("<page size='1048576'/>"), 0, [0, 0, 1, 0, 0, 1]),
        (
            "<cpu><numa><cell id='0' memory='4096'/><cell id='1' memory='8192'/></numa></cpu>"
            "<numatune><memnode cellid='1' nodeset='0'/></numatune>"
            + HUGE.format("<page size='2048' nodeset='1'/>"),
            4,
            [0, 4, 0, 0, 0, 0],
        ),
    ],
)
def test_memory(more, ordinary_mb, pages):
    found = left(more)
    assert found.reserved_host_memory_mb == ordinary_mb
    assert [pool.reserved for cell in found.cells for pool in cell.pools] == pages


def test_more_than_the_host_has_leaves_nothing():
    assert left("", memory_mb=10**6).capacity.memory_mb == 0
    assert left(HUGE.format(""), memory_mb=10**6).cells[0].pools[1].usable == 0
