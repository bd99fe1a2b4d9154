"""Writes decisions to the ledger."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from msgspec.structs import replace

from hostler.ledger import claims, holdings, leases, servers
from hostler.ledger.servers import events, explanations, state_changes
from hostler.ledger.session import Transaction
from hostler.model.allocations import Claim
from hostler.model.decisions import Explanation
from hostler.model.leases import CLOSED, LeaseState
from hostler.model.servers import ActionEvent, Fault, Waiting
from scheduler.placement.planner import Decision


def record(tx: Transaction, decided: Iterable[tuple[list[Waiting], Decision]]) -> None:
    new_claims: list[Claim] = []
    homes: list[tuple[Waiting, str]] = []
    refused: dict[str, Fault] = {}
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
        if refusal := decision.refusal:
            subject = first.id if first.retry else first.reservation_id
            explained[subject] = Explanation(at=tx.now, refusal=refusal)
            fault = Fault(message=refusal.message, detail=refusal.detail, at=tx.now)
            refused |= {server.id: fault for server in waiting[len(decision.placed) :]}
    claims.add(tx, new_claims)
    state_changes.begin_builds(tx, homes)
    explanations.store(tx, explained, tried_before)
    if refused:
        refuse(tx, refused)


def refuse(tx: Transaction, faults: dict[str, Fault]) -> None:
    """End these servers, which have no claim, in error."""
    emptied = servers.get_many(tx, faults)
    by_fault: defaultdict[Fault, list[str]] = defaultdict(list)
    failures: list[ActionEvent] = []
    for server_id, fault in faults.items():
        server = emptied[server_id]
        by_fault[fault].append(server_id)
        failures.append(server.task_event(tx.now, fault.message, fault.detail))
    holdings.release(tx, faults)
    for fault, ids in by_fault.items():
        state_changes.refuse_builds(tx, ids, fault)
    events.add(tx, failures)


def fail_leases(tx: Transaction, ids: Collection[str], fault: Fault) -> None:
    """Running leases, of which a server could not be placed again. A conductor clears them."""
    times = dict.fromkeys(("closed_at", "due_at", "updated_at"), tx.now)
    still_open = (each for each in leases.get_many(tx, ids).values() if each.state not in CLOSED)
    failed = {"state": LeaseState.FAILED, "fault": fault, "eviction": None, **times}
    leases.save_progress(tx, [replace(lease, **failed) for lease in still_open])
