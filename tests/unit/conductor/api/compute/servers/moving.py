"""Servers part of the way through a move, planted in the ledger."""

import uuid

from msgspec.structs import replace

from hostler.ledger import claims, hosts, moves, servers
from hostler.ledger.hosts import processes
from hostler.ledger.servers.states import save_states
from hostler.model.allocations import Claim
from hostler.model.guests import Power
from hostler.model.hosts import Role
from hostler.model.identity import Caller
from hostler.model.moves import MoveKind, MoveRequest, MoveStatus
from hostler.model.servers import Move, State, Task
from tests.support import values
from tests.support.api import ADMIN_PROJECT

ADMIN = Caller("admin-id", ADMIN_PROJECT, frozenset({"admin"}), "req-move")


def add_hosts(api, *names, forced_down=False, **inventory):
    with api.ledger.transaction() as tx:
        hosts.report(tx, {name: ("agent", values.inventory(**inventory)) for name in names})
        processes.beat(tx, Role.AGENT, ["agent"])
        for name in names if forced_down else ():
            hosts.set_forced_down(tx, name, True)


def running(api, host):
    server_id = api.member.boot()
    with api.ledger.transaction() as tx:
        server = servers.get_many(tx, [server_id])[server_id]
        claims.add(tx, [Claim(server_id, host, server.spec.flavor.amounts)])
        built = {"state": State.ACTIVE, "power": Power.RUNNING, "task": None}
        server = replace(server, host=host, launched_at=tx.now, **built)
        save_states(tx, [server])
    return server


def moving(
    api,
    source,
    destination,
    kind=MoveKind.LIVE,
    status=MoveStatus.RUNNING,
    task=Task.SENDING,
    state=State.ACTIVE,
    caller=ADMIN,
):
    server = running(api, source)
    former = Claim(server.id, source, server.spec.flavor.amounts)
    with api.ledger.transaction() as tx:
        move = Move(
            uuid=str(uuid.uuid4()),
            server_id=server.id,
            project_id=server.project_id,
            caller=caller,
            request=MoveRequest(kind=kind),
            status=status,
            source=source,
            destination=destination,
            old_spec=server.spec,
            new_spec=server.spec,
            old_claim=former,
            claim=replace(former, host=destination),
            created_at=tx.now,
            updated_at=tx.now,
        )
        claims.add(tx, [move.claim])
        host = destination if state is State.RESIZED else source
        since = task and tx.now
        times = {"task_started_at": since, "task_sent_at": since}
        server = replace(server, state=state, task=task, host=host, move=move, **times)
        save_states(tx, [server])
        moves.save(tx, [server])
        return moves.get_many(tx, [move.uuid])[move.uuid]


def resized(api, source, destination):
    return moving(api, source, destination, MoveKind.COLD, MoveStatus.FINISHED, None, State.RESIZED)
