"""Carrying out a command for any kind of resource: at most once, and never after a newer one."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Collection
from enum import Enum, auto
from typing import Any, Generic, Protocol, TypeVar

from prometheus_client import Counter

from compute_agent.drivers import Driver
from compute_agent.hosts.context import Context
from compute_agent.tasks.locks import Lock, Locks
from compute_agent.tasks.steps import Do, Steps
from hostler.model.tasks import Command, CommandResult, ResultStatus

LOG = logging.getLogger(__name__)

_COMMANDS = Counter("hostler_agent_commands", "Commands carried out.", ["verb", "result"])


class Observed(Protocol):
    """A resource as its host has it."""

    @property
    def generation(self) -> int:
        """That of the last change that was completed on it, or 0."""


C = TypeVar("C", bound=Command)
T = TypeVar("T", bound=Observed)


class TaskHandler(ABC, Generic[C, T]):
    """One kind of resource on one host. `compute_agent.hosts.host.TASK_HANDLERS` lists them."""

    def __init__(self, context: Context, driver: Driver, locks: Locks) -> None:
        self._context, self._driver, self._locks = context, driver, locks

    @abstractmethod
    def observe(self, resource_id: str) -> Do:
        """The step that gives the resource as it is now, or None."""

    @abstractmethod
    def perform(self, lock: Lock, command: C, observed: T | None) -> Steps[CommandResult]:
        """The lock is held. Raise if no true result can be given, and the command comes again.

        It also comes again if the agent dies before the result is in the journal.
        """

    def received(self, command: C) -> None:
        """Hears of each command as it comes, repeated or not."""

    def ignored(self, record: Any) -> None:
        """A command was older than this result."""

    def progressed(self) -> Collection[str]:
        """The resources whose long work has advanced since the last call."""
        return ()


class Action(Enum):
    PERFORM = auto()
    REPEAT = auto()  # send the recorded result again
    IGNORE = auto()  # a newer command has been here


def decide(record: CommandResult | None, observed: Observed | None, command: Command) -> Action:
    if _is_old(record, observed, command):
        return Action.IGNORE
    if record is None or record.generation != command.generation:
        return Action.PERFORM
    # Even a failed removal is repeated: conductors may have taken the failure, and await no other
    # answer. But if the resource has come back, the record must not say that it is gone.
    came_back = command.removes and record.gone and observed is not None
    return Action.PERFORM if came_back else Action.REPEAT


def _is_old(record: CommandResult | None, observed: Observed | None, command: Command) -> bool:
    return any(each and each.generation > command.generation for each in (record, observed))


def run(
    context: Context, handler: TaskHandler[Any, Any], lock: Lock, command: Command
) -> Steps[CommandResult | None]:
    """The durable result, if there is one to send. The lock is held."""
    record: CommandResult | None = context.journal.get(command.host, lock.key)
    observed = yield handler.observe(lock.key[1])
    action = decide(record, observed, command)
    if action is Action.REPEAT:
        return record
    if action is Action.IGNORE:
        if record:
            handler.ignored(record)
        return None
    result = yield from handler.perform(lock, command, observed)
    yield Do(context.journal.put, result)
    if result.status is ResultStatus.DONE:
        LOG.info("%s: done", command)
    else:
        LOG.warning("%s: %s: %s %s", command, result.status, result.message, result.detail)
    _COMMANDS.labels(command.operation, result.status).inc()
    return result
