"""A server's side of `conductor.tasks`: its commands, their results and their time limits."""

import logging
from collections.abc import Collection

from msgspec.structs import replace
from oslo_config.cfg import ConfigOpts

from conductor import metrics
from conductor.lifecycle.events import CommandFinished, TimedOut
from conductor.lifecycle.transitions import ServerEvent, Transitions
from conductor.ovn import waiting as ovn_waiting
from conductor.servers.commands import CommandBuilder
from conductor.servers.snapshots import SnapshotService
from conductor.tasks.handler import TaskHandler
from hostler.ledger import moves, servers
from hostler.ledger.backup import rewinds
from hostler.ledger.ledger import Ledger
from hostler.ledger.servers import leftovers
from hostler.ledger.session import Reader, Transaction
from hostler.model.guests import ServerCommand, ServerResult
from hostler.model.moves import MoveKind
from hostler.model.servers import Server, Task
from hostler.model.tasks import UNAMENDED, Amendment, Progress
from hostler.rpc.scheduler import SchedulerClient

LOG = logging.getLogger(__name__)

_MOST_LEFTOVERS = 1000


class ServerTasks(TaskHandler[Server, ServerResult]):
    def __init__(
        self, conf: ConfigOpts, ledger: Ledger, transitions: Transitions, snapshots: SnapshotService
    ) -> None:
        self._ledger, self._transitions, self._snapshots = ledger, transitions, snapshots
        self._conf = conf
        self._builder = CommandBuilder(conf, ledger.clock)
        self._task_timeout: float = conf.instance_build_timeout
        self._copy_timeout: float = conf.moves.copy_timeout
        # The agent keeps this deadline. The conductor steps in only if it has not.
        self._live_timeout: float = conf.moves.live_migration_timeout + self._task_timeout

    def commands(self, db: Reader, waiting: list[Server]) -> list[ServerCommand]:
        waiting = _with_their_groups(db, waiting)
        held = ovn_waiting.of_servers(db, self._conf, waiting, self._ledger.clock())
        return [
            replace(command, signature=rewinds.sign(self._ledger.signing_key, command))
            for command in self._builder.compose(db, [s for s in waiting if s.id not in held])
        ]

    def apply_result(self, result: ServerResult) -> Server | None:
        if result.image_id:
            self._snapshots.rotate(result)
        event = ServerEvent(result.server_id, CommandFinished(result))
        waiting: Server | None = self._ledger.write_batched(self._transitions.apply, event)
        if waiting and waiting.task is Task.SCHEDULING:
            LOG.info("[%s] Server %s will be placed again", waiting.request_id, waiting.id)
            metrics.RESCHEDULES[result.status].inc()
        return waiting

    def awaited(self, db: Reader, ids: Collection[str]) -> set[tuple[str, int]]:
        return servers.awaited(db, ids)

    def stalled(self, db: Reader, before: float, most: int) -> list[Server]:
        return servers.stalled(db, before, most)

    def retry(self, tx: Transaction, stalled: list[Server]) -> list[Server]:
        held = ovn_waiting.of_servers(tx, self._conf, stalled, tx.now)
        servers.restart_time_limits(tx, held)
        events = self._transitions.blocked(tx, stalled) + [
            ServerEvent(server.id, TimedOut())
            for server in stalled
            if server.id not in held and tx.now - server.idle_since >= self._time_limit(server)
        ]
        self._transitions.apply(tx, events)
        current = {server.id: server for server in stalled}
        current |= servers.get_many(tx, {event.server_id for event in events})
        waiting = [server for server in current.values() if server.task]
        servers.mark_sent(tx, [server.id for server in waiting])
        return waiting

    def record_progress(self, tx: Transaction, reports: list[Progress]) -> None:
        servers.record_progress(tx, reports)

    def cleanups(self, db: Reader) -> list[ServerCommand]:
        return leftovers.on_heard_hosts(db, _MOST_LEFTOVERS)

    def amendments(self, resource: Server) -> frozenset[Amendment]:
        return resource.move.amendments if resource.move else UNAMENDED

    def weight(self, resource: Server) -> int:
        spec = resource.spec
        items = (resource.labels.metadata, spec.image.properties, spec.flavor.extra_specs)
        return 1 + sum(map(len, items)) // 8

    def awaits_scheduler(self, resource: Server) -> bool:
        return resource.task in (Task.SCHEDULING, Task.MOVE_SCHEDULING)

    def place(self, scheduler: SchedulerClient, ids: list[str]) -> tuple[set[str], list[Server]]:
        settled = set(scheduler.place(ids))
        with self._ledger.read() as db:
            decided = servers.get_many(db, settled).values()
        return settled, [s for s in decided if s.task in (Task.SPAWNING, Task.PREPARING)]

    def _time_limit(self, server: Server) -> float:
        if server.move is None or server.task is not Task.SENDING:
            return self._task_timeout
        return self._live_timeout if server.move.kind is MoveKind.LIVE else self._copy_timeout


def _with_their_groups(db: Reader, waiting: list[Server]) -> list[Server]:
    """One member's step may have given others of its group move a new task, in the same commit."""
    moments = {
        (s.move.request.group_move, s.task_sent_at)
        for s in waiting
        if s.move and s.move.request.group_move
    }
    if not moments:
        return waiting
    members = {move.server_id for move in moves.of_group_moves(db, {id_ for id_, _ in moments})}
    others = servers.get_many(db, members - {server.id for server in waiting}).values()
    return waiting + [
        s for s in others if s.move and (s.move.request.group_move, s.task_sent_at) in moments
    ]
