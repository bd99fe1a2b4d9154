"""What all the hosts of one agent share."""

import logging
from collections.abc import Container, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

from msgspec import Struct

from compute_agent.images.upload import Uploader
from compute_agent.tasks.steps import Runner, Signal, Slots
from hostler.model.guests import SeenCommand, ServerCommand, ServerResult
from hostler.model.tasks import CommandResult, Key
from hostler.rpc.bus import Refused
from hostler.rpc.conductor import LATEST_COMMANDS, ConductorClient
from hostler.runtime import health

LOG = logging.getLogger(__name__)

RETRY_SECONDS = 1.0
CALLS_AT_ONCE = 64
GRACE_SECONDS = 20.0  # by which the answer to a heartbeat may be late


class Settings(Struct, frozen=True, kw_only=True):
    name: str
    identity: str
    report_interval: float
    max_concurrent_builds: int
    max_concurrent_snapshots: int = 1
    check_groups: bool
    group_check_timeout: float
    first_serial: int = 0  # of registrations; best above those of every earlier run


class Results(Protocol):
    """The journal: the result of each resource's last command."""

    def get(self, host: str, key: Key) -> Any:
        """A `CommandResult` of the key's kind, or None. Does not block."""

    def put(self, result: CommandResult) -> None:
        """Returns once the result is durable."""


class Health:
    """Logs a lasting failure when it begins and when it ends. Health checks name its `part`."""

    def __init__(self, subject: str, part: str) -> None:
        self._subject, self._part = subject, part
        self._present = self._refused = False

    def begin(self, error: Exception) -> None:
        # A refusal needs an operator, so it is told even if an outage came before it.
        refused = isinstance(error, Refused)
        if not self._present or (refused and not self._refused):
            self._present, self._refused = True, refused
            health.report_failure(self, self._part)
            LOG.warning("%s failed, and will be tried until it works: %s", self._subject, error)

    def end(self) -> None:
        if self._present:
            self._present = False
            health.clear_failure(self)
            LOG.info("%s works again", self._subject)

    @contextmanager
    def tracking(self) -> Iterator[None]:
        """An error in the block begins the failure, and is not raised. A success ends it."""
        try:
            yield
        except Exception as error:
            self.begin(error)
        else:
            self.end()


class Context:
    def __init__(
        self,
        settings: Settings,
        runner: Runner,
        conductor: ConductorClient,
        journal: Results,
        uploader: Uploader,
    ) -> None:
        self.settings = settings
        self.runner = runner
        self.conductor = conductor
        self.journal = journal
        self.uploader = uploader
        self.registrations = Slots(CALLS_AT_ONCE)
        self.power_reports = Slots(CALLS_AT_ONCE)
        self.reaching_conductors = Health("Reaching a conductor", "conductor")
        self.stopping = False
        self.forced_down: Container[str] = ()  # its hosts that are, by the last heartbeat's answer
        self.refusal: str | None = None  # why this agent may not serve its hosts
        self.refused = Signal()
        self.beat_at = runner.now()  # when the last heartbeat that was answered set out
        self._latest: dict[tuple[str, str], SeenCommand] = {}  # oldest first

    def remember(self, command: ServerCommand | ServerResult) -> None:
        if not command.signature:  # it would prove nothing
            return
        key = command.host, command.server_id
        seen = SeenCommand(*key, command.generation, command.signature)
        self._latest[key] = max(self._latest.pop(key, seen), seen, key=lambda each: each.generation)
        if len(self._latest) > LATEST_COMMANDS:
            del self._latest[next(iter(self._latest))]

    def latest_commands(self) -> tuple[SeenCommand, ...]:
        return tuple(self._latest.values())

    def in_touch(self) -> bool:
        """If not, its hosts may have been forced down, and their guests started elsewhere."""
        return self.runner.now() - self.beat_at <= self.settings.report_interval + GRACE_SECONDS

    def refuse(self, why: str) -> None:
        self.refusal = self.refusal or why
        self.stopping = True
        self.refused.fire()
