"""What a scheduler counts."""

from collections.abc import Collection, Sized

from prometheus_client import Counter, Histogram

from hostler.runtime.monitor import LATENCY_BUCKETS
from scheduler.placement.planner import Decision

# Added rules choose their own codes, so nothing else bounds these.
MOST_CAUSES = 100

BATCH_SECONDS = Histogram(
    "hostler_scheduler_batch_seconds", "Time to settle a batch.", buckets=LATENCY_BUCKETS
)
_DECISIONS = Counter("hostler_scheduler_decisions", "Servers decided.", ["result"])
_PLACED, _REFUSED = _DECISIONS.labels("placed"), _DECISIONS.labels("refused")
_REFUSALS = Counter("hostler_scheduler_refusals", "Servers refused.", ["cause", "outlook"])

_causes: set[str] = set()


def count(decided: Collection[tuple[Sized, Decision]]) -> None:
    _PLACED.inc(sum(len(decision.placed) for _, decision in decided))
    for servers, decision in decided:
        if not (refusal := decision.refusal):
            continue
        if len(_causes) < MOST_CAUSES:
            _causes.add(refusal.cause.code)
        cause = refusal.cause.code if refusal.cause.code in _causes else "other"
        refused = len(servers) - len(decision.placed)
        _REFUSED.inc(refused)
        _REFUSALS.labels(cause, refusal.outlook.value).inc(refused)
