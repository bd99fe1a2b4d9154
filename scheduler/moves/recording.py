"""Writes decisions about moves to the ledger."""

from collections.abc import Mapping

from msgspec.structs import astuple, replace

from hostler.ledger import claims, events, explanations, moves, quotas, servers
from hostler.ledger.session import Transaction
from hostler.model.decisions import Explanation, Occasion, Refusal
from hostler.model.hosts import Host
from hostler.model.moves import MoveStatus
from hostler.model.quotas import Usage
from hostler.model.resources import Amounts, Claim
from hostler.model.servers import Event, Fault, Server, Task
from scheduler.planner import Placement


def assign(
    tx: Transaction, server: Server, former: Claim, placement: Placement, hosts: Mapping[str, Host]
) -> Claim:
    """Returns what the destination holds that it did not."""
    move, share, host = server.move, placement.share, placement.host
    assert move is not None
    claim = taken = Claim(server.id, host, share.amounts, share.fit, share.resources)
    if host == former.host:
        sizes = list(zip(astuple(claim.amounts), astuple(former.amounts), strict=True))
        claims.exchange(tx, [replace(claim, amounts=Amounts(*map(max, sizes)))])
        taken = replace(claim, amounts=Amounts(*(max(0, new - old) for new, old in sizes)))
    else:
        claims.add(tx, [claim])
    storage = hosts[host].inventory.storage
    move = replace(
        move,
        status=MoveStatus.PREPARING,
        destination=host,
        addressee=host,
        former_claim=former,
        claim=claim,
        shared=host == former.host
        or bool(storage and storage == hosts[former.host].inventory.storage),
        updated_at=tx.now,
    )
    times = {"task_started_at": tx.now, "task_sent_at": tx.now, "updated_at": tx.now}
    server = replace(
        server, task=Task.PREPARING, move=move, generation=server.generation + 1, **times
    )
    servers.save_progress(tx, [server])
    moves.save(tx, [server])
    explanation = Explanation(at=tx.now, ranking=placement.ranking, move=Occasion.of(move))
    explanations.store(tx, {server.id: explanation}, [server.id])
    return taken


def refuse(tx: Transaction, unit: list[Server], refusal: Refusal) -> None:
    """The servers stay as and where they were."""
    fault = Fault(message=refusal.message, detail=refusal.detail, at=tx.now)
    explained = {}
    for server in unit:
        move = server.move
        assert move is not None
        idle = replace(
            server, task=None, move=None, task_started_at=None, task_sent_at=None, updated_at=tx.now
        )
        servers.save_progress(tx, [idle])
        moves.save(
            tx, [idle], [replace(move, status=MoveStatus.ERROR, fault=fault, updated_at=tx.now)]
        )
        if move.extra != Usage():
            quotas.add_usage(tx, {server.owner: Usage(*(-each for each in astuple(move.extra)))})
        failure = Event(
            server_id=server.id,
            request_id=server.request_id,
            step=Task.MOVE_SCHEDULING,
            started_at=server.task_started_at or tx.now,
            finished_at=tx.now,
            failure=fault.message,
            detail=fault.detail,
        )
        events.add(tx, [failure])
        explained[server.id] = Explanation(at=tx.now, refusal=refusal, move=Occasion.of(move))
    explanations.store(tx, explained, explained)
