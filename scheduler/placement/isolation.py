"""Finds the request that makes a whole batch fail, so that it can fail alone."""

import logging
from collections.abc import Callable, Collection
from typing import TypeVar

from hostler.ledger import claims, moves
from hostler.ledger.ledger import Ledger
from hostler.ledger.servers import placements
from hostler.model.errors import HostlerError
from hostler.model.servers import Fault
from scheduler.explain import refusals
from scheduler.moves import placer as move_recording
from scheduler.placement import commit, watchdog
from scheduler.placement.watchdog import Overrun

LOG = logging.getLogger(__name__)

T = TypeVar("T")


def isolating(ledger: Ledger, ids: Collection[str], work: Callable[[list[str]], T]) -> list[T]:
    """What `work` gives for these servers, in as many parts as it takes to leave out the guilty.

    None is to blame for an outage, nor for an error that `work` also raises with no server.
    """
    ordered = sorted(ids)
    try:
        return [work(ordered)]
    except (HostlerError, claims.Overcommit):
        raise
    except (Exception, Overrun) as error:
        failure = error
    if not ordered:
        raise RuntimeError("a batch of no servers failed") from failure
    work([])
    if len(parts := _halves(ledger, ordered)) > 1:
        return [done for part in parts for done in isolating(ledger, part, work)]
    LOG.error("Placing server %s failed", ordered[0], exc_info=failure)
    _refuse(ledger, ordered, str(failure) if isinstance(failure, Overrun) else watchdog.RAISED)
    return []


def _halves(ledger: Ledger, ids: list[str]) -> list[list[str]]:
    """The servers of one create, or of one move of a group, stay together."""
    with ledger.read() as db:
        requests = {
            s.id: s.id if s.retry else s.reservation_id for s in placements.waiting(db, ids)
        }
        for server in moves.waiting(db, ids):
            requests[server.id] = (server.move and server.move.wish.unit) or server.id
    every = sorted({requests[id_] for id_ in ids if id_ in requests})
    first = set(every[: len(every) // 2])
    parts = ([id_ for id_ in ids if (requests.get(id_) in first) is side] for side in (True, False))
    return [part for part in parts if part]


def _refuse(ledger: Ledger, ids: list[str], cause: str) -> None:
    refusal = refusals.planning_failed(0, cause)
    with ledger.transaction() as tx:
        fault = Fault(message=refusal.message, detail=refusal.detail, at=tx.now)
        waiting = [s for s in placements.waiting(tx, ids) if s.id in ids or not s.retry]
        if waiting:
            commit.refuse(tx, dict.fromkeys((server.id for server in waiting), fault))
            commit.fail_leases(tx, {s.lease_id for s in waiting if s.lease_id}, fault)
        if movers := moves.waiting(tx, ids):
            move_recording.refuse_moves(tx, movers, refusal)
