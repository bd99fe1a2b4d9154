"""Sending the message that each server's task calls for.

Rows are intent and messages are hints: a send that fails is dropped, and the reconciler finds
the row again.
"""

import logging
from collections.abc import Iterable, Sequence

from hostler.ledger import claims, groups, hosts, servers
from hostler.ledger.ledger import Ledger
from hostler.model.decisions import Forecast, Rehearsal
from hostler.model.errors import HostlerError
from hostler.model.fits import Fit
from hostler.model.guests import Command, GuestSpec, Verb
from hostler.model.servers import Server, Task
from hostler.rpc.agent import AgentClient
from hostler.rpc.scheduler import SchedulerClient
from hostler.runtime.batcher import Batcher

LOG = logging.getLogger(__name__)

_Fits = dict[tuple[str, str], Fit | None]  # by server and host

_MOST_PER_BATCH = 500
_VERBS = {
    Task.SPAWNING: Verb.BUILD,
    Task.ABANDONING: Verb.DESTROY,
    Task.DELETING: Verb.DESTROY,
    Task.STARTING: Verb.START,
    Task.STOPPING: Verb.STOP,
    Task.REBOOTING: Verb.REBOOT,
    Task.HARD_REBOOTING: Verb.HARD_REBOOT,
}


class Dispatcher:
    """All its methods but `rehearse` return at once, so that no request waits for the broker."""

    def __init__(self, ledger: Ledger, scheduler: SchedulerClient, agents: AgentClient) -> None:
        self._ledger, self._scheduler, self._agents = ledger, scheduler, agents
        self._to_place = Batcher("placement", self._place, _MOST_PER_BATCH)
        self._to_send = Batcher("commands", self._send, _MOST_PER_BATCH)

    def drive(self, waiting: Iterable[Server]) -> None:
        for server in waiting:
            if server.task is Task.SCHEDULING:
                self._to_place.put(server.id)
            elif server.task is not None:
                self._to_send.put(server)

    def send(self, commands: Iterable[Command]) -> None:
        for command in commands:
            self._to_send.put(command)

    def rehearse(self, rehearsal: Rehearsal) -> Forecast:
        return self._scheduler.rehearse(rehearsal)

    def stop(self) -> None:
        self._to_place.stop()
        self._to_send.stop()

    def _place(self, server_ids: Sequence[str]) -> None:
        try:
            while server_ids:
                settled = set(self._scheduler.place(server_ids))
                with self._ledger.read() as db:
                    decided = servers.get_many(db, settled).values()
                for server in decided:
                    if server.task is Task.SPAWNING:
                        self._to_send.put(server)
                # With no progress, asking again at once would only spin.
                server_ids = [id_ for id_ in server_ids if id_ not in settled] if settled else []
        except HostlerError as error:
            LOG.warning("Placing %d servers will be tried again: %s", len(server_ids), error)

    def _send(self, items: list[Server | Command]) -> None:
        try:
            with self._ledger.read() as db:
                agents = hosts.agents_of(db, {item.host for item in items if item.host})
                joined = {i.group_id for i in items if isinstance(i, Server) and i.group_id}
                hard = {g.id for g in groups.get_many(db, joined).values() if g.policy.hard}
                fitted = [i.id for i in items if isinstance(i, Server) and i.spec.needs.numa]
                fits = {(c.server_id, c.host): c.fit for c in claims.of_servers(db, fitted)}
            # A build whose claim has ended since its row was read must not go out without its fit.
            wanted = [i for i in items if isinstance(i, Command) or _is_current(i, fits)]
            commands = [i if isinstance(i, Command) else _command(i, hard, fits) for i in wanted]
            # A silent host's commands wait for its return, and do not pile up in its queue.
            self._agents.perform((agents[c.host], c) for c in commands if c.host in agents)
        except HostlerError as error:
            LOG.warning("Sending up to %d commands will be tried again: %s", len(items), error)


def _is_current(server: Server, fits: _Fits) -> bool:
    return server.spec.needs.numa is None or (server.id, server.host or "") in fits


def _command(server: Server, hard_groups: set[str], fits: _Fits) -> Command:
    assert server.host is not None and server.task is not None
    building = server.task is Task.SPAWNING
    return Command(
        host=server.host,
        server_id=server.id,
        generation=server.generation,
        verb=_VERBS[server.task],
        request_id=server.request_id,
        guest=_guest(server, fits.get((server.id, server.host))) if building else None,
        in_hard_group=building and server.group_id in hard_groups,
    )


def _guest(server: Server, fit: Fit | None) -> GuestSpec:
    flavor = server.spec.flavor
    return GuestSpec(
        name=server.name,
        project_id=server.project_id,
        image_id=server.spec.image.id,
        vcpus=flavor.vcpus,
        memory_mb=flavor.memory_mb,
        root_gb=flavor.root_gb,
        ephemeral_gb=flavor.ephemeral_gb,
        swap_mb=flavor.swap_mb,
        fit=fit,
        cpu_topology=server.spec.needs.cpu_topology,
        pmu=server.spec.needs.pmu,
    )
