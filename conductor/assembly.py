"""A conductor's parts, put together. The service runs them on threads, and the simulation in steps.

So a part takes its time from `ledger.clock` and its chances from `random`, and waits only for the
ledger, the bus, a Batcher or a Future. Work that repeats is a chore, and starts no thread.
"""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from random import Random
from typing import NamedTuple

from oslo_config.cfg import ConfigOpts

from conductor.audit.report import audit_as_configured
from conductor.cells.buses import side_by_side
from conductor.cells.health import CellHealth
from conductor.cells.senders import CellSenders
from conductor.hosts.fence_command import FenceCommand
from conductor.hosts.fencing import Fencer
from conductor.hosts.liveness import Liveness
from conductor.leases.trigger import TICK_SECONDS, LeaseTrigger
from conductor.plans.runner import Runner
from conductor.plans.trigger import PlanTrigger
from conductor.repair.automatic import AutomaticRepair
from conductor.rpc_api import Workflows
from conductor.servers.commands import CommandBuilder
from conductor.tasks.dispatch import Dispatcher
from conductor.tasks.reconcile import Reconciler
from hostler.ledger.ledger import Ledger
from hostler.model.hosts import DEFAULT_CELL
from hostler.rpc import conductor as conductor_rpc
from hostler.rpc.agent import AgentClient
from hostler.rpc.bus import Bus
from hostler.rpc.scheduler import SchedulerClient


class PeriodicTask(NamedTuple):
    name: str
    interval: float
    work: Callable[[], object]


class Parts(NamedTuple):
    workflows: Workflows
    chores: list[PeriodicTask]


def assemble(
    conf: ConfigOpts,
    ledger: Ledger,
    bus: Bus,
    random: Random,
    running: ExitStack,
    cells: Mapping[str, Bus] = {},
) -> Parts:
    """The conductor listens to agents from now until `running` closes."""
    timeout = conf.rpc_response_timeout
    buses = {DEFAULT_CELL: bus, **cells}
    lanes = CellSenders({cell: AgentClient(each, timeout) for cell, each in buses.items()})
    scheduler = SchedulerClient(bus, timeout)
    dispatcher = Dispatcher(ledger, CommandBuilder(conf), scheduler, lanes)
    running.callback(dispatcher.stop)
    workflows = Workflows(conf, ledger, dispatcher, random)
    resend = conf.conductor.resend_interval
    waker = LeaseTrigger(ledger, workflows.leases, dispatcher, resend / 2)
    running.callback(waker.stop)
    runner = Runner(conf, ledger, workflows.moves, dispatcher, random)
    plans = PlanTrigger(ledger, runner, resend / 2)
    workflows.plans.watchers.append(plans.wake)
    running.callback(plans.stop)
    stops = [conductor_rpc.listen(b, workflows.in_cell(cell)).stop for cell, b in buses.items()]
    running.callback(side_by_side, stops)
    running.callback(scheduler.stop_insisting)  # runs first, since the parts above await calls

    def tick() -> None:
        """One chore, since waking is most of what an idle conductor spends."""
        plans.tick()  # first, since it neither waits nor fails
        waker.tick()

    reconciler = Reconciler(conf, ledger, workflows.transitions, dispatcher)
    reach = CellHealth(conf, ledger, cells.keys())
    repairs = AutomaticRepair(
        ledger, lambda caller: workflows.repair(caller, partial(audit_as_configured, conf, ledger))
    )
    chores = [
        PeriodicTask("Repairing after a failover", conf.report_interval, repairs.run_if_due),
        PeriodicTask("Re-sending", resend / 4, lambda: reconciler.drive_stalled(reach.outdone)),
        PeriodicTask("Destroying leftovers", resend, reconciler.destroy_leftovers),
        PeriodicTask("Keeping leases and plans", TICK_SECONDS, tick),
        PeriodicTask("Watching cells", reach.interval, reach.judge),
    ]
    for cell, each in buses.items():
        client = conductor_rpc.ConductorClient(each, timeout)
        liveness = Liveness(conf, ledger, client.ping, cell)
        watching = f"Watching the hosts of cell {cell}" if cells else "Watching hosts"
        chores.append(PeriodicTask(watching, conf.report_interval, liveness.check))
        probe = partial(reach.probe, cell, client.knock)
        chores.append(PeriodicTask(f"Reaching cell {cell}", reach.interval, probe))
    if conf.fencing.command:
        ping = conductor_rpc.ConductorClient(bus, timeout).ping
        fencer = Fencer(conf, ledger, workflows, FenceCommand(conf).run, ping)
        chores.append(PeriodicTask("Fencing", conf.report_interval, fencer.check))
    return Parts(workflows, chores)
