"""An agent's hosts, under one heartbeat. It has no thread, clock or I/O but those it is given."""

import logging
from collections.abc import Mapping

from compute_agent.commands import describe
from compute_agent.context import RETRY_SECONDS, Context
from compute_agent.drivers import Driver
from compute_agent.host import Host
from compute_agent.steps import Do, Pause, Steps
from hostler.model.guests import Command

LOG = logging.getLogger(__name__)

HOSTS_PER_SWEEP_SLICE = 500


class Agent:
    """Call it only between the steps of its runner's tasks."""

    def __init__(self, context: Context, drivers: Mapping[str, Driver]) -> None:
        self._context = context
        self._hosts = {name: Host(name, driver, context) for name, driver in drivers.items()}

    def start(self) -> None:
        self._context.runner.start(self._beat())
        self._context.runner.start(self._watch())

    def perform(self, command: Command) -> None:
        """Returns at once."""
        if host := self._hosts.get(command.host):
            host.turns.offer(command)
        else:
            # Any outcome would speak for a hypervisor that this agent cannot see.
            LOG.warning("%s is dropped: this agent does not serve that host", describe(command))

    def until_registered(self) -> Steps[None]:
        for host in self._hosts.values():
            yield from host.until_registered()

    def finish(self) -> Steps[None]:
        """Stop beating and watching, and wait for the commands in hand."""
        self._context.stopping = True
        for host in self._hosts.values():
            yield from host.turns.until_drained()

    def _beat(self) -> Steps[None]:
        context, first = self._context, True
        interval = context.settings.report_interval
        while not context.stopping:
            try:
                pulse = yield Do(context.conductor.heartbeat, context.settings.name)
                if first:
                    yield Do(context.conductor.roll_call, context.settings.name, list(self._hosts))
            except Exception as error:
                context.reaching_conductors.begin(error)
                yield Pause(min(interval, RETRY_SECONDS))
                continue
            context.reaching_conductors.end()
            if first or pulse.register_again:
                first = False
                for host in self._hosts.values():
                    host.register()
            yield Pause(interval)

    def _watch(self) -> Steps[None]:
        while True:
            yield Pause(self._context.settings.report_interval)
            for number, host in enumerate(self._hosts.values(), start=1):
                if self._context.stopping:
                    return
                yield from host.look_around()
                if number % HOSTS_PER_SWEEP_SLICE == 0:
                    yield Pause(0.001)  # a simulated listing never blocks, so let commands in
