"""Writes decisions about moves to the ledger."""

from collections.abc import Mapping, Sequence

from msgspec.structs import astuple, replace

from hostler.ledger import claims, moves, quotas, servers
from hostler.ledger.servers import events, explanations
from hostler.ledger.session import Transaction
from hostler.model.allocations import Amounts, Claim
from hostler.model.decisions import Explanation, Occasion, Refusal
from hostler.model.hosts import Host
from hostler.model.moves import MoveStatus
from hostler.model.quotas import Usage
from hostler.model.servers import ActionEvent, Fault, Server, Task
from scheduler.placement.planner import Placement


def assign(
    tx: Transaction,
    placed: Sequence[tuple[Server, Placement]],
    former: Mapping[str, Claim],
    hosts: Mapping[str, Host],
) -> list[Claim]:
    """Returns what each destination holds that it did not. Each table is written once."""
    added, grown, taken, preparing, explained = [], [], [], [], {}
    for server, placement in placed:
        old, share = former[server.id], placement.share
        claim = Claim(server.id, placement.host, share.amounts, share.fit, share.resources)
        if claim.host == old.host:
            sizes = list(zip(astuple(claim.amounts), astuple(old.amounts), strict=True))
            grown.append(replace(claim, amounts=Amounts(*map(max, sizes))))
            taken.append(replace(claim, amounts=Amounts(*(max(0, a - b) for a, b in sizes))))
        else:
            added.append(claim)
            taken.append(claim)
        storage = hosts[claim.host].inventory.storage
        shares_storage = bool(storage and storage == hosts[old.host].inventory.storage)
        preparing.append(_preparing(server, old, claim, shares_storage, tx.now))
        assert server.move is not None
        occasion = Occasion.of(server.move)
        explained[server.id] = Explanation(at=tx.now, ranking=placement.ranking, move=occasion)
    if grown:
        claims.exchange(tx, grown)
    if added:
        claims.add(tx, added)
    servers.save_progress(tx, preparing)
    moves.save(tx, preparing)
    explanations.store(tx, explained, explained)
    return taken


def _preparing(
    server: Server, former: Claim, claim: Claim, shares_storage: bool, now: float
) -> Server:
    assert server.move is not None
    move = replace(
        server.move,
        status=MoveStatus.PREPARING,
        destination=claim.host,
        addressee=claim.host,
        former_claim=former,
        claim=claim,
        shared=claim.host == former.host or shares_storage,
        updated_at=now,
    )
    times = {"task_started_at": now, "task_sent_at": now, "updated_at": now}
    return replace(
        server, task=Task.PREPARING, move=move, generation=server.generation + 1, **times
    )


def refuse(tx: Transaction, unit: list[Server], refusal: Refusal) -> None:
    """The servers stay as and where they were."""
    fault = Fault(message=refusal.message, detail=refusal.detail, at=tx.now)
    at_rest = {"task_started_at": None, "task_sent_at": None, "updated_at": tx.now}
    idle, ended, failures, explained = [], [], [], {}
    for server in unit:
        move = server.move
        assert move is not None
        idle.append(replace(server, task=None, move=None, **at_rest))
        ended.append(replace(move, status=MoveStatus.ERROR, fault=fault, updated_at=tx.now))
        if move.extra != Usage():
            quotas.add_usage(tx, {server.owner: Usage(*(-each for each in astuple(move.extra)))})
        failures.append(
            ActionEvent(
                server_id=server.id,
                request_id=server.request_id,
                step=Task.MOVE_SCHEDULING,
                started_at=server.task_started_at or tx.now,
                finished_at=tx.now,
                failure=fault.message,
                detail=fault.detail,
            )
        )
        explained[server.id] = Explanation(at=tx.now, refusal=refusal, move=Occasion.of(move))
    servers.save_progress(tx, idle)
    moves.save(tx, idle, ended)
    events.add(tx, failures)
    explanations.store(tx, explained, explained)
