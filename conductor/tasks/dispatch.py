"""Sending the message that each resource's task calls for.

A task is saved first. So a send that fails is dropped, and the reconciler finds the row again.
"""

import logging
from collections import defaultdict
from collections.abc import Hashable, Iterable

from msgspec.structs import replace

from conductor.cells import CellSenders, Commands
from conductor.tasks.handler import Handlers, Resource
from conductor.tasks.send_windows import SendWindows
from hostler.ledger.hosts import ownership
from hostler.ledger.ledger import Ledger
from hostler.model.errors import HostlerError
from hostler.model.tasks import Command, Key
from hostler.rpc.scheduler import SchedulerClient
from hostler.runtime import timeslice
from hostler.runtime.batcher import FairBatcher

LOG = logging.getLogger(__name__)

_MOST_QUEUED = 50_000
_MOST_PER_BATCH = 500
# A batch of placements stays together through its commands and their results, so its size sets
# the cost of all three. Fewer turns of the scheduler also leave the ledger free for creates.
_MOST_REST_SECONDS = 0.2


class Dispatcher:
    """`drive` and `send` return at once, so that no change waits for the broker.

    Projects take turns in both queues. All wait for their workers, so those never pause.
    """

    def __init__(self, ledger: Ledger, scheduler: SchedulerClient, agents: CellSenders) -> None:
        self._ledger, self.scheduler, self.agents = ledger, scheduler, agents
        self.handlers: Handlers = {}
        self._to_place = FairBatcher("placement", self._place, _MOST_PER_BATCH, _MOST_REST_SECONDS)
        self._to_send = FairBatcher("commands", self._send, _MOST_PER_BATCH)
        self._windows = SendWindows(ledger, self.handlers, self._queue)
        # While the broker or the schedulers are away, re-sending would queue each again and again.
        self._queued: set[Hashable] = set()

    def drive(self, waiting: Iterable[Resource]) -> None:
        for resource in waiting:
            if self.handlers[resource.kind].awaits_scheduler(resource):
                if self._admit(key := (resource.kind, resource.id)):
                    self._to_place.put(resource.project_id, key)
            elif resource.task is not None and self._admit(self._message_id(resource)):
                self._queue(resource)

    def send(self, commands: Iterable[Command]) -> None:
        for command in commands:
            if self._admit(self._message_id(command)):
                self._to_send.put(None, command)

    def stop(self) -> None:
        self._to_place.stop()
        self._windows.stop()
        self._to_send.stop()
        self.agents.stop()

    def _admit(self, message: Hashable) -> bool:
        """False if it is queued already, or too many are. Its row will call for it again."""
        if message in self._queued or len(self._queued) >= _MOST_QUEUED:
            return False
        self._queued.add(message)
        return True

    def _message_id(self, item: Resource | Command) -> Hashable:
        """Equal for two that stand for the same message."""
        if isinstance(item, Command):
            return *item.key, item.host, item.generation, item.amendments
        amendments = self.handlers[item.kind].amendments(item)
        return item.kind, item.id, item.addressee, item.generation, amendments

    def _queue(self, resource: Resource) -> None:
        weight = self.handlers[resource.kind].weight(resource)
        self._to_send.put(resource.project_id, resource, weight)

    @timeslice.uninterrupted()
    def _place(self, keys: list[Key]) -> None:
        keys = [key for key in keys if key in self._queued]
        self._queued.difference_update(keys)
        for kind, handler in self.handlers.items():
            ids = [id_ for its_kind, id_ in keys if its_kind == kind]
            try:
                while ids:
                    settled, placed = handler.place(self.scheduler, ids)
                    # The rest of a large create.
                    self._queued.difference_update((kind, id_) for id_ in settled.difference(ids))
                    self.drive(placed)
                    # With no progress, asking again at once would only spin.
                    ids = [id_ for id_ in ids if id_ not in settled] if settled else []
            except HostlerError as error:
                LOG.warning("Placing %d %ss will be tried again: %s", len(ids), kind, error)

    @timeslice.uninterrupted()
    def _send(self, items: list[Resource | Command]) -> None:
        self._queued.difference_update(map(self._message_id, items))
        waiting = [item for item in items if not isinstance(item, Command)]
        commands: list[Command] = []
        try:
            with self._ledger.read() as db:
                owners = ownership.of_hosts(db, {r.addressee for r in waiting if r.addressee})
                waiting = [r for r in waiting if self._may_go(r, owners.get(r.addressee or ""))]
                for kind, handler in self.handlers.items():
                    commands += handler.commands(db, [r for r in waiting if r.kind == kind])
                commands += [item for item in items if isinstance(item, Command)]
                owners |= ownership.of_hosts(db, {c.host for c in commands} - owners.keys())
            loads: defaultdict[str, Commands] = defaultdict(list)
            for command in commands:
                # A silent host's commands wait for its return, and do not pile up in its queue.
                if (owner := owners.get(command.host)) and owner.heard and not owner.cut_off:
                    addressed = replace(command, identity=owner.identity)
                    loads[owner.cell].append((owner.agent, addressed))
            for cell, load in loads.items():
                self.agents.send(cell, load)
        except HostlerError as error:
            LOG.warning("Sending up to %d commands will be tried again: %s", len(items), error)

    def _may_go(self, resource: Resource, owner: ownership.HostOwnership | None) -> bool:
        if owner is None or self._windows.admit(resource, owner.agent):
            return True
        self._admit(self._message_id(resource))
        return False
