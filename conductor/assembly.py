"""A conductor's parts, put together. The service runs them on threads, and the simulation in steps.

So a part takes its time from `ledger.clock` and its chances from `random`, and waits only for the
ledger, the bus, a Batcher or a Future. Work that repeats is a chore, and starts no thread.
"""

from collections.abc import Callable
from contextlib import ExitStack
from random import Random
from typing import NamedTuple

from oslo_config.cfg import ConfigOpts

from conductor.commands import Composer
from conductor.dispatch import Dispatcher
from conductor.liveness import Liveness
from conductor.reconciler import Reconciler
from conductor.workflows import Workflows
from hostler.ledger.ledger import Ledger
from hostler.rpc import conductor as conductor_rpc
from hostler.rpc.agent import AgentClient
from hostler.rpc.bus import Bus
from hostler.rpc.scheduler import SchedulerClient


class Chore(NamedTuple):
    name: str
    interval: float
    work: Callable[[], object]


class Parts(NamedTuple):
    workflows: Workflows
    chores: list[Chore]


def assemble(
    conf: ConfigOpts, ledger: Ledger, bus: Bus, random: Random, running: ExitStack
) -> Parts:
    """The conductor listens to agents from now until `running` closes."""
    timeout = conf.rpc_response_timeout
    dispatcher = Dispatcher(
        ledger, Composer(conf), SchedulerClient(bus, timeout), AgentClient(bus, timeout)
    )
    running.callback(dispatcher.stop)
    workflows = Workflows(conf, ledger, dispatcher, random)
    running.callback(conductor_rpc.listen(bus, workflows).stop)

    reconciler = Reconciler(conf, ledger, workflows.transitions, dispatcher)
    liveness = Liveness(conf, ledger, conductor_rpc.ConductorClient(bus, timeout).ping)
    resend = conf.conductor.resend_interval
    chores = [
        Chore("Re-sending", resend / 4, reconciler.drive_stalled),
        Chore("Destroying leftovers", resend, reconciler.destroy_leftovers),
        Chore("Watching hosts", conf.report_interval, liveness.check),
    ]
    return Parts(workflows, chores)
