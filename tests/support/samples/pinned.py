"""A small NUMA host and a pinned server on it, written straight into a ledger."""

from msgspec.structs import replace

from hostler.ledger import claims, servers
from hostler.model.allocations import Amounts, Claim
from hostler.model.needs import CpuTopology, EmulatorPolicy, GuestCell, Needs, NumaNeeds
from hostler.model.servers import Spec, State, Task
from hostler.model.topology import CellFit, Fit
from tests.support import values
from tests.support.samples.capabilities import capabilities_xml, inventory_of

# Cell 0 has CPUs 0-3 and their siblings 8-11. Each cell has 3 GiB of 2 MiB pages.
INVENTORY = inventory_of(
    capabilities_xml(cores=4, memory_mb=8192, pages={2048: 1536}, features=["vmx"]),
    cpu_shared_set="0,8",
    cpu_dedicated_set="1-7,9-15",
    reserved_huge_pages="node:0,size:2048,count:512",
    resources="CUSTOM_FPGA:2",
    rack="r1",
)
NUMA = NumaNeeds(
    cells=(GuestCell((0, 1, 2), 1024, pinned=(0, 1)),), pages=2048, emulator=EmulatorPolicy.ISOLATE
)
NEEDS = Needs(numa=NUMA, cpu_topology=CpuTopology(1, 2, 2), resources=(("CUSTOM_FPGA", 1),))


def fit(first=1, second=9, emulator=2, **cell_fields):
    cell = CellFit(0, (0, 1, 2), 1024, pins=((0, first), (1, second)), shared_cpus=(0, 8))
    return Fit(
        cells=(replace(cell, **cell_fields),),
        page_kib=2048,
        huge=True,
        emulator_cpus=(emulator,),
        emulator_isolated=True,
    )


def place(tx, host, placed, needs=NEEDS, **fields):
    """A server that is being built, and is not charged to its project."""
    spec = Spec(flavor=values.flavor(3), image=values.IMAGE, needs=needs)
    building = {"state": State.BUILDING, "task": Task.SPAWNING, "holds_quota": False}
    server = values.server(spec=spec, host=host, **building | fields)
    servers.add(tx, [server])
    claims.add(tx, [Claim(server.id, host, Amounts(1000, 0, 1024), placed, needs.resources)])
    return server.id
