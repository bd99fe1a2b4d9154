"""The waits and the utilisation of a replay, as values and as text."""

import statistics
from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from benchmarks.leases.replay import History
from benchmarks.table import markdown
from hostler.model.allocations import Amounts
from hostler.model.leases import LeaseKind, LeaseState


class Row(Struct, frozen=True, kw_only=True):
    id: str
    kind: LeaseKind
    count: int
    arrival: float
    wait: float | None
    runs: list[tuple[float, float | None]]
    preemptions: int
    state: LeaseState
    reason: str | None


class Waits(Struct, frozen=True):
    """Of the best-effort leases that ran."""

    mean: float
    median: float
    longest: float


class Summary(Struct, frozen=True, kw_only=True):
    hosts: int
    waits: Waits | None
    last_end: float
    cpu_utilisation: float  # from 0 to 1, between the start of the workload and `last_end`
    memory_utilisation: float
    leases: list[Row]


def summarise(histories: Sequence[History], hosts: Sequence[Amounts]) -> Summary:
    rows = [_row(history) for history in histories]
    waits = [row.wait for row in rows if row.kind is LeaseKind.BEST_EFFORT and row.wait is not None]
    stints = [(h.request.size, stint) for h in histories for each in h.stints for stint in each]
    last_end = max((stint.ended or 0 for _, stint in stints), default=0)

    def utilisation(resource: str) -> float:
        used = sum(
            getattr(size, resource) * ((s.ended or last_end) - s.began) for size, s in stints
        )
        offered = sum(getattr(host, resource) for host in hosts) * last_end
        return float(used / offered) if offered else 0

    return Summary(
        hosts=len(hosts),
        waits=Waits(statistics.fmean(waits), statistics.median(waits), max(waits))
        if waits
        else None,
        last_end=last_end,
        cpu_utilisation=utilisation("cpu_milli"),
        memory_utilisation=utilisation("memory_mb"),
        leases=rows,
    )


def _row(history: History) -> Row:
    request, lease = history.request, history.lease
    return Row(
        id=request.name,
        kind=request.terms.kind,
        count=request.count,
        arrival=request.arrival,
        wait=history.wait,
        runs=history.runs,
        preemptions=lease.preemptions,
        state=lease.state,
        reason=lease.fault.message if lease.fault else None,
    )


def as_text(summary: Summary) -> str:
    headings = ("Lease", "Kind", "Servers", "Arrived", "Waited", "Ran", "Outcome")
    states = Counter(row.state for row in summary.leases)
    lines = [
        markdown(headings, map(_cells, summary.leases)),
        "",
        f"Leases: {', '.join(f'{count:,} {state}' for state, count in states.items())}. "
        f"Preemptions: {sum(row.preemptions for row in summary.leases):,}.",
    ]
    if waits := summary.waits:
        lines.append(
            f"Best-effort wait: mean {_clock(waits.mean)}, median {_clock(waits.median)}, "
            f"longest {_clock(waits.longest)}."
        )
    lines.append(
        f"Utilisation until {_clock(summary.last_end)}: {summary.cpu_utilisation:.1%} of CPU, "
        f"{summary.memory_utilisation:.1%} of memory. Hosts: {summary.hosts:,}."
    )
    return "\n".join(lines)


def _cells(row: Row) -> list[str]:
    runs = ", ".join(f"{_clock(began)} to {_clock(ended)}" for began, ended in row.runs)
    outcome = f"{row.state}: {row.reason}" if row.reason else row.state
    return [row.id, row.kind, str(row.count), _clock(row.arrival), _clock(row.wait), runs, outcome]


def _clock(seconds: float | None) -> str:
    if seconds is None:
        return ""
    whole = round(seconds)
    return f"{whole // 3600}:{whole // 60 % 60:02}:{whole % 60:02}"
