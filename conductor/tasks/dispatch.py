"""Sending the message that each server's task calls for.

Rows are intent and messages are hints: a send that fails is dropped, and the reconciler finds
the row again.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from conductor.cells.senders import CellSenders, Load
from conductor.servers.commands import CommandBuilder
from conductor.tasks.send_windows import SendWindows
from conductor.tasks.unsent import Unsent, key_of
from hostler.ledger import moves, servers
from hostler.ledger.backup import signatures
from hostler.ledger.hosts import ownership
from hostler.ledger.ledger import Ledger
from hostler.ledger.session import Reader
from hostler.model.errors import HostlerError
from hostler.model.guests import ServerCommand
from hostler.model.servers import Server, Task
from hostler.rpc.scheduler import SchedulerClient
from hostler.runtime import timeslice
from hostler.runtime.batcher import FairBatcher

LOG = logging.getLogger(__name__)

_MOST_PER_BATCH = 500
# A batch of placements stays together through its commands and their outcomes, so its size sets
# the cost of all three. Fewer turns of the scheduler also leave the ledger free for creates.
_MOST_REST_SECONDS = 0.08


class Dispatcher:
    """`drive` and `send` return at once, so that no change waits for the broker.

    Projects take turns in both queues. All wait for their workers, so those never pause.
    """

    def __init__(
        self,
        ledger: Ledger,
        composer: CommandBuilder,
        scheduler: SchedulerClient,
        agents: CellSenders,
    ) -> None:
        self._composer = composer
        self._ledger, self.scheduler, self.agents = ledger, scheduler, agents
        self._to_place = FairBatcher("placement", self._place, _MOST_PER_BATCH, _MOST_REST_SECONDS)
        self._to_send = FairBatcher("commands", self._send, _MOST_PER_BATCH)
        self._unsent = Unsent()
        self._windows = SendWindows(ledger, self._queue)

    def drive(self, waiting: Iterable[Server]) -> None:
        for server in waiting:
            if server.task in (Task.SCHEDULING, Task.MOVE_SCHEDULING):
                if self._unsent.admit(server.id):
                    self._to_place.put(server.project_id, server.id)
            elif server.task is not None:
                self._send_once(server)

    def send(self, commands: Iterable[ServerCommand]) -> None:
        for command in commands:
            self._send_once(command)

    def serve_leases(self) -> bool:
        """Unlike `drive`, it waits for a scheduler. Returns whether that has more to do."""
        served = self.scheduler.serve_leases()
        if served.server_ids:
            with self._ledger.read() as db:
                started = servers.get_many(db, served.server_ids)
            self.drive(started.values())
        return served.more

    def stop(self) -> None:
        self._to_place.stop()
        self._windows.stop()
        self._to_send.stop()
        self.agents.stop()

    @timeslice.uninterrupted()
    def _place(self, server_ids: Sequence[str]) -> None:
        server_ids = [id_ for id_ in server_ids if id_ in self._unsent]
        self._unsent.forget(server_ids)
        try:
            while server_ids:
                settled = set(self.scheduler.place(server_ids))
                self._unsent.forget(settled.difference(server_ids))  # the rest of a large create
                with self._ledger.read() as db:
                    decided = servers.get_many(db, settled).values()
                for server in decided:
                    if server.task in (Task.SPAWNING, Task.PREPARING):
                        self._send_once(server)
                # With no progress, asking again at once would only spin.
                server_ids = [id_ for id_ in server_ids if id_ not in settled] if settled else []
        except HostlerError as error:
            LOG.warning("Placing %d servers will be tried again: %s", len(server_ids), error)

    def _send_once(self, item: Server | ServerCommand) -> None:
        if self._unsent.admit(key_of(item)):
            self._queue(item)

    def _queue(self, item: Server | ServerCommand) -> None:
        if isinstance(item, Server):
            self._to_send.put(item.project_id, item, _weight(item))
        else:
            self._to_send.put(None, item)

    @timeslice.uninterrupted()
    def _send(self, items: list[Server | ServerCommand]) -> None:
        self._unsent.forget(map(key_of, items))
        waiting = [item for item in items if isinstance(item, Server)]
        try:
            with self._ledger.read() as db:
                holders = ownership.of_hosts(db, {s.addressee for s in waiting if s.addressee})
                waiting = [s for s in waiting if self._may_go(s, holders.get(s.addressee or ""))]
                commands = [
                    replace(command, signature=signatures.sign(self._ledger.signing_key, command))
                    for command in self._composer.compose(db, _with_their_units(db, waiting))
                ]
                commands += [item for item in items if isinstance(item, ServerCommand)]
                holders |= ownership.of_hosts(db, {c.host for c in commands} - holders.keys())
            loads: defaultdict[str, Load] = defaultdict(list)
            for command in commands:
                # A silent host's commands wait for its return, and do not pile up in its queue.
                if (holder := holders.get(command.host)) and holder.heard and not holder.cut_off:
                    addressed = replace(command, identity=holder.identity)
                    loads[holder.cell].append((holder.agent, addressed))
            for cell, load in loads.items():
                self.agents.send(cell, load)
        except HostlerError as error:
            LOG.warning("Sending up to %d commands will be tried again: %s", len(items), error)

    def _may_go(self, server: Server, holder: ownership.HostOwnership | None) -> bool:
        if holder is None or self._windows.admit(server, holder.agent):
            return True
        self._unsent.admit(key_of(server))
        return False


def _weight(server: Server) -> int:
    """About how many plain builds its command is worth, in bytes."""
    spec = server.spec
    items = len(server.labels.metadata) + len(spec.image.properties) + len(spec.flavor.extra_specs)
    return 1 + items // 8


def _with_their_units(db: Reader, waiting: list[Server]) -> list[Server]:
    """One member's step may have given others of its unit a new task, in the same commit."""
    moments = {(s.move.wish.unit, s.task_sent_at) for s in waiting if s.move and s.move.wish.unit}
    if not moments:
        return waiting
    members = {move.server_id for move in moves.of_units(db, {unit for unit, _ in moments})}
    others = servers.get_many(db, members - {server.id for server in waiting}).values()
    return waiting + [s for s in others if s.move and (s.move.wish.unit, s.task_sent_at) in moments]
