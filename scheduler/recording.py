"""Writes decisions to the ledger."""

from collections import defaultdict
from collections.abc import Iterable

from hostler.ledger import addresses, claims, events, explanations, placements, quotas, servers
from hostler.ledger.session import Transaction
from hostler.model.decisions import Explanation, Refusal
from hostler.model.quotas import Usage
from hostler.model.resources import Claim
from hostler.model.servers import Event, Fault, Server, Task
from scheduler.decisions import Decision


def record(tx: Transaction, decided: Iterable[tuple[list[Server], Decision]]) -> None:
    new_claims: list[Claim] = []
    homes: list[tuple[Server, str]] = []
    refused: defaultdict[Fault, list[str]] = defaultdict(list)
    failures: list[Event] = []
    emptied: list[Server] = []
    returned: defaultdict[quotas.Owner, Usage] = defaultdict(Usage)
    explained: dict[str, Explanation] = {}
    tried_before: list[str] = []
    for waiting, decision in decided:
        first = waiting[0]
        if first.retry:
            tried_before.append(first.id)
        for server, placement in zip(waiting, decision.placed, strict=False):
            host, share = placement.host, placement.share
            new_claims.append(Claim(server.id, host, share.amounts, share.fit, share.resources))
            homes.append((server, host))
            explained[server.id] = Explanation(at=tx.now, ranking=placement.ranking)
        if decision.refusal is None:
            continue
        subject = first.id if first.retry else first.reservation_id
        explained[subject] = Explanation(at=tx.now, refusal=decision.refusal)
        fault = Fault(message=decision.refusal.message, detail=decision.refusal.detail, at=tx.now)
        for server in waiting[len(decision.placed) :]:
            refused[fault].append(server.id)
            emptied.append(server)
            failures.append(_failure(server, decision.refusal, tx.now))
            if server.holds_quota:
                returned[server.owner] = returned[server.owner].plus(server.spec.flavor, -1)
    claims.add(tx, new_claims)
    placements.assign(tx, homes)
    for fault, ids in refused.items():
        servers.refuse(tx, ids, fault)
    addresses.let_go(tx, emptied)
    events.add(tx, failures)
    explanations.store(tx, explained, tried_before)
    quotas.add_usage(tx, returned)


def _failure(server: Server, refusal: Refusal, now: float) -> Event:
    return Event(
        server_id=server.id,
        request_id=server.request_id,
        step=Task.SCHEDULING,
        started_at=now if server.task_started_at is None else server.task_started_at,
        finished_at=now,
        failure=refusal.message,
        detail=refusal.detail,
    )
