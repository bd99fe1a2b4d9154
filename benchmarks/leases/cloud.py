"""A real ledger, scheduler and conductor, whose clock moves only when it is told to."""

from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from random import Random
from typing import Any

from msgspec.structs import replace

from benchmarks.figures import CannotMeasure
from benchmarks.leases.agent import InstantAgent
from benchmarks.leases.wires import DirectBus, DirectLedger, Steps, batchers_as
from benchmarks.leases.workloads import Request
from conductor.rpc_api import AgentEndpoint
from conductor.servers.validate import CreateRequest
from conductor.service import assemble
from hostler.conf import defaults
from hostler.ledger import flavors, identity, images, leases
from hostler.model.allocations import MB_PER_GB, MILLI, Amounts
from hostler.model.flavors import Flavor
from hostler.model.guests import Registration
from hostler.model.hosts import Inventory
from hostler.model.identity import Caller, Project
from hostler.model.images import Image
from hostler.model.leases import Lease
from hostler.model.servers import Server
from hostler.rpc import agent as agent_rpc
from hostler.rpc import scheduler as scheduler_rpc
from scheduler.placement.placer import Placer
from scheduler.placement.scoring import load_rules

_AGENT = "agent"
_IMAGE = Image(id="image", name="image")
_NO_QUOTA = {"instances": -1, "cores": -1, "ram": -1}
_MOST_STEPS = 1_000_000


class _Counting(Random):
    """Ids settle the order of arrival within an instant, and here many requests share one."""

    _drawn = 0

    def getrandbits(self, k: int, /) -> int:
        self._drawn += 1
        return self._drawn % (1 << k)


class VirtualCloud:
    """Its clock starts at 0. Each method returns once the services have nothing left to do.

    `connection` names an empty SQLite ledger, and `options` are those of [leases].
    """

    def __init__(
        self, connection: str, hosts: Sequence[Amounts], options: Mapping[str, Any]
    ) -> None:
        self.now = 0.0
        self.hosts = {f"host-{number}": size for number, size in enumerate(hosts, 1)}
        self._steps: Steps = deque()
        self._projects: set[str] = set()
        self._flavors: dict[Amounts, Flavor] = {}
        self._running = ExitStack()
        conf, bus = defaults(leases=options, quota=_NO_QUOTA), DirectBus(self._steps)
        with batchers_as(self._steps):
            self.ledger = DirectLedger(connection, lambda: self.now)
            self._running.callback(self.ledger.close)
            # Its timer stands still, so that no decision depends on the speed of this machine.
            placer = Placer(conf, self.ledger, load_rules(conf), Random(0), timer=lambda: 0)
            self.operations, chores = assemble(conf, self.ledger, bus, _Counting(), self._running)
        self._chores = [chore.work for chore in chores if "lease" in chore.name.lower()]
        self.endpoint = AgentEndpoint(self.operations)
        self.agent = InstantAgent(self.ledger.clock, self.endpoint.report_result)
        agent_rpc.listen(bus, _AGENT, self.agent.perform, _never_asked, _never_asked)
        plan_service = placer.plan_service()
        scheduler_rpc.listen(
            bus,
            lambda server_ids: placer.place([server_ids])[0],
            *(placer.dry_run, placer.check_rebuild, placer.leases.serve, placer.leases.inquire),
            *(plan_service.propose, plan_service.headroom),
        )
        self.ledger.write(lambda tx: images.add(tx, _IMAGE))
        for name, size in self.hosts.items():
            self.endpoint.register(
                Registration(name, _AGENT, _inventory(size), (), _AGENT, "first", 1)
            )

    def close(self) -> None:
        self._running.close()

    def submit(self, request: Request) -> list[Server]:
        return self._create(replace(self._order(request), terms=request.terms))

    def boot(self, request: Request) -> list[Server]:
        """As plain servers, without its terms."""
        return self._create(self._order(request))

    def cancel(self, lease: Lease) -> None:
        self.operations.leases.cancel(_member_of(lease.project_id), lease.id)
        self.settle()

    def open_leases(self) -> list[Lease]:
        with self.ledger.read() as db:
            return leases.current(db, closed_since=self.now + 1)

    def advance(self, until: float) -> None:
        """Nothing may be due before then."""
        self.now = until
        self._steps.extend(self._chores)
        self.settle()

    def settle(self) -> None:
        for _ in range(_MOST_STEPS):
            if not self._steps:
                return
            self._steps.popleft()()
        raise CannotMeasure(f"the services do not come to rest at second {self.now}")

    def _create(self, order: CreateRequest) -> list[Server]:
        created = self.operations.servers.create(order)
        self.settle()
        return created

    def _order(self, request: Request) -> CreateRequest:
        if (project := request.project) not in self._projects:
            self._projects.add(project)
            self.ledger.write(
                lambda tx: identity.add_project(tx, Project(id=project, name=project))
            )
        if (flavor := self._flavors.get(request.size)) is None:
            new = flavor = self._flavors[request.size] = _flavor(request.size, len(self._flavors))
            self.ledger.write(lambda tx: flavors.add(tx, new))
        return CreateRequest(
            caller=_member_of(project),
            name=request.name,
            flavor_id=flavor.id,
            image_id=_IMAGE.id,
            min_count=request.count,
            max_count=request.count,
        )


def _member_of(project: str) -> Caller:
    return Caller("user", project, frozenset({"member", "reader"}), "req-replay")


def _inventory(size: Amounts) -> Inventory:
    disk_gb = max(1, size.disk_mb // MB_PER_GB)
    return Inventory(vcpus=size.cpu_milli // MILLI, memory_mb=size.memory_mb, disk_gb=disk_gb)


def _flavor(size: Amounts, number: int) -> Flavor:
    return Flavor(
        id=f"size-{number}",
        name=f"size-{number}",
        vcpus=-(-size.cpu_milli // MILLI),
        cpu_milli=size.cpu_milli,
        memory_mb=size.memory_mb,
        root_gb=size.disk_mb // MB_PER_GB,
    )


def _never_asked(*_: object) -> Any:
    raise NotImplementedError("nothing here reads a guest")
