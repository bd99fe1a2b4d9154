"""What conductors and agents say to each other about the task of any kind of resource.

A kind has a subclass of `Command` and one of `CommandResult`, both tagged with the kind's name.
"""

import operator
from enum import Enum, StrEnum, auto
from functools import reduce
from typing import Any, ClassVar

from msgspec import Struct, field

SERVER = "server"

Key = tuple[str, str]  # a resource's kind and its id


class ResultStatus(StrEnum):
    DONE = "done"
    FAILED = "failed"
    DECLINED = "declined"  # the late check stopped the build; the host is not at fault
    UNSURE = "unsure"  # a live send failed, and the guest may have got there all the same


class Amendment(Enum):
    """What is asked of a command in hand. It is that command again, with the same generation."""

    ABORT = auto()
    FORCE = auto()


UNAMENDED = frozenset[Amendment]()


def amendments_of(abort: bool, force: bool) -> frozenset[Amendment]:
    asked = {Amendment.ABORT: abort, Amendment.FORCE: force}
    return frozenset(each for each in asked if asked[each])


class _Message(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="kind"):
    kind: ClassVar[str]

    host: str
    generation: int

    @property
    def key(self) -> Key:
        raise NotImplementedError

    @classmethod
    def of_any_kind(cls) -> Any:
        """The type with which to decode one."""
        return reduce(operator.or_, cls.__subclasses__())


class Command(_Message, frozen=True, kw_only=True):
    """An order for one resource. A higher generation supersedes it."""

    operation: str
    request_id: str
    identity: str | None = None  # of the agent that holds the host; any other must drop it
    sent_at: float | None = None  # if it makes its resource, when the ledger called for it

    @property
    def removes(self) -> bool:
        """Such a command runs even while its host registers, and is never void."""
        return False

    @property
    def amendments(self) -> frozenset[Amendment]:
        return UNAMENDED

    def __str__(self) -> str:
        return (
            f"[{self.request_id}] {self.operation} {self.key[1]} "
            f"(generation {self.generation}) on {self.host}"
        )


class CommandResult(_Message, frozen=True, kw_only=True):
    """How a command ended. Agents' journals hold these, so the fields' names are a format."""

    status: ResultStatus = field(name="result")
    message: str = ""  # the resource's owner reads this, so it names no host and no path
    detail: str = ""  # for admins
    request_id: str = ""  # of its command; 0.1.0 kept it only for a failure

    @property
    def gone(self) -> bool:
        """Whether the host has no such resource. In a journal, that makes it a tombstone."""
        raise NotImplementedError

    @property
    def done(self) -> bool:
        return self.status is ResultStatus.DONE


class Progress(Struct, frozen=True):
    """A long command has advanced, so its time limit counts afresh."""

    host: str
    resource_id: str
    generation: int
    kind: str = SERVER
