"""What may be asked of servers. Each step is saved before its message is sent."""

from random import Random

from oslo_config.cfg import ConfigOpts

from conductor.lifecycle.events import Event, Requested
from conductor.lifecycle.transitions import ServerEvent, Transitions
from conductor.purge import Trimmer
from conductor.servers import blocked
from conductor.servers.create import ServerCreator
from conductor.servers.validate import CreateRequest, ValidationOptions, dry_run_of
from conductor.tasks.dispatch import Dispatcher
from hostler.ledger import hosts
from hostler.ledger.ledger import Ledger
from hostler.model.decisions import DryRunResult
from hostler.model.errors import Conflict
from hostler.model.guests import Operation
from hostler.model.identity import Caller
from hostler.model.servers import Server


class ServerService:
    def __init__(
        self,
        conf: ConfigOpts,
        ledger: Ledger,
        transitions: Transitions,
        dispatcher: Dispatcher,
        trimmer: Trimmer,
        random: Random,
    ) -> None:
        self._conf, self._ledger = conf, ledger
        self._transitions, self._dispatcher = transitions, dispatcher
        self._creator = ServerCreator(
            ValidationOptions.of(conf),
            conf,
            trimmer.overrun,
            random,
        )

    def create(self, request: CreateRequest) -> list[Server]:
        accepted: list[Server] = self._ledger.write_batched(self._creator.accept, request)
        self._dispatcher.drive(accepted)
        return accepted

    def dry_run(self, request: CreateRequest) -> DryRunResult:
        with self._ledger.read() as db:
            dry_run = dry_run_of(db, request, self._conf)
        return self._dispatcher.scheduler.dry_run(dry_run)

    def act(
        self, caller: Caller, server_id: str, operation: Operation, by_admin: bool = False
    ) -> None:
        self.apply(server_id, Requested(operation, caller, by_admin))

    def apply(self, server_id: str, event: Event) -> Server | None:
        """Save what the event leads to, and send for the server's new task if it has one."""
        waiting: Server | None
        waiting = self._ledger.write_batched(self._transitions.apply, ServerEvent(server_id, event))
        if waiting:
            self._dispatcher.drive([waiting])
        return waiting

    def console_log(self, server: Server) -> str:
        refusal = f"Cannot read the console of server {server.id}"
        with self._ledger.read() as db:
            host = hosts.get_many(db, [server.host]).get(server.host) if server.host else None
        if host and not host.up:
            raise Conflict(f"{refusal}: its host is down.")
        output = self._dispatcher.agents.console_log(host, server.id) if host else None
        if output is None:
            raise Conflict(f"{refusal}: it has no guest.")
        return output

    def call_off_builds(self, blocker_id: str) -> None:
        """After an image was withdrawn, or a project disabled."""
        blocked.call_off(self._ledger, self._transitions, self._dispatcher, blocker_id)
