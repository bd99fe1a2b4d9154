"""What the dispatcher, the reconciler and the agents' endpoint need from a kind of resource."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from hostler.ledger.session import Reader, Transaction
from hostler.model.tasks import UNAMENDED, Amendment, Command, CommandResult, Progress
from hostler.rpc.scheduler import SchedulerClient


class Resource(Protocol):
    """A row that may have a task. Each new task raises its generation."""

    kind: ClassVar[str]

    @property
    def id(self) -> str: ...
    @property
    def project_id(self) -> str: ...
    @property
    def task(self) -> str | None: ...
    @property
    def generation(self) -> int: ...
    @property
    def addressee(self) -> str | None:
        """The host that its task is for."""


T = TypeVar("T", bound=Resource)
R = TypeVar("R", bound=CommandResult)


class TaskHandler(ABC, Generic[T, R]):
    """`ConductorManager` registers one for each kind. None of them sends a command."""

    @abstractmethod
    def commands(self, db: Reader, waiting: list[T]) -> Sequence[Command]:
        """Those that these resources' tasks call for."""

    @abstractmethod
    def apply_result(self, result: R) -> T | None:
        """Store it if it is awaited. Returns the resource if that has given it a new task."""

    @abstractmethod
    def awaited(self, db: Reader, ids: Collection[str]) -> set[tuple[str, int]]:
        """The id and the generation of each of these that has a task."""

    @abstractmethod
    def stalled(self, db: Reader, before: float, most: int) -> list[T]:
        """Those with a task whose message was last sent no later than `before`."""

    @abstractmethod
    def retry(self, tx: Transaction, stalled: list[T]) -> list[T]:
        """End the tasks that are overdue. Mark as sent, and return, those that still have one."""

    def record_progress(self, tx: Transaction, reports: list[Progress]) -> None:
        """Have the time limits of these tasks count afresh."""

    def cleanups(self, db: Reader) -> Sequence[Command]:
        """Commands that hosts are owed, and that no task calls for."""
        return ()

    def amendments(self, resource: T) -> frozenset[Amendment]:
        """With each, its command is a new message, though its generation is the same."""
        return UNAMENDED

    def weight(self, resource: T) -> int:
        """About how many plain commands its command is worth, in bytes."""
        return 1

    def awaits_scheduler(self, resource: T) -> bool:
        return False

    def place(self, scheduler: SchedulerClient, ids: list[str]) -> tuple[set[str], list[T]]:
        """Returns the ids that await a scheduler no more, and the resources that got a host."""
        raise NotImplementedError


Handlers = dict[str, TaskHandler[Any, Any]]  # by kind
