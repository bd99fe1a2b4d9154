"""Writes decisions to the ledger."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from hostler.ledger import claims, events, quotas, servers
from hostler.ledger.session import Transaction
from hostler.model.decisions import Decision, Refusal
from hostler.model.quotas import Usage
from hostler.model.resources import Claim
from hostler.model.servers import Event, Fault, Server, State, Task


def record(tx: Transaction, decided: Iterable[tuple[list[Server], Decision]]) -> None:
    new_claims: list[Claim] = []
    changed: list[Server] = []
    failures: list[Event] = []
    returned: defaultdict[str, Usage] = defaultdict(Usage)
    for waiting, decision in decided:
        amounts = waiting[0].spec.flavor.amounts
        for server, host in zip(waiting, decision.hosts, strict=False):
            new_claims.append(Claim(server.id, host, amounts))
            changed.append(_placed(server, host, tx.now))
        if decision.refusal is None:
            continue
        for server in waiting[len(decision.hosts) :]:
            changed.append(_refused(server, decision.refusal, tx.now))
            failures.append(_failure(server, decision.refusal, tx.now))
            if server.holds_quota:
                project = server.project_id
                returned[project] = returned[project].plus(server.spec.flavor, -1)
    claims.add(tx, new_claims)
    servers.save_progress(tx, changed)
    events.add(tx, failures)
    quotas.add_usage(tx, returned)


def _placed(server: Server, host: str, now: float) -> Server:
    return replace(
        server,
        host=host,
        task=Task.SPAWNING,
        generation=server.generation + 1,
        task_started_at=now,
        task_sent_at=now,
        updated_at=now,
    )


def _refused(server: Server, refusal: Refusal, now: float) -> Server:
    return replace(
        server,
        state=State.ERROR,
        task=None,
        task_started_at=None,
        task_sent_at=None,
        updated_at=now,
        fault=Fault(message=refusal.message, detail=refusal.detail, at=now),
        holds_quota=False,
    )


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
