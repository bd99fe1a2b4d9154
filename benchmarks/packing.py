"""How full fleets are at their first refusal, under each set of weights."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random
from statistics import fmean

from benchmarks.figures import CannotMeasure, Figure, Plan, at_least
from benchmarks.replay import HOUR, WEIGHTS, FirstRefusal, Size, replay
from benchmarks.traces import Arrival, read_trace, stretch

TRACE_VARIABLE = "HOSTLER_BENCHMARK_TRACE"
# The weigher was tuned on hours 0 to 24. Keep it so, or these figures will flatter it.
HELD_OUT_HOURS = ((24, 36), (36, 48))
HOST_COUNTS = (20, 50, 100)
SHAPES = {
    "48 vCPUs, 128 GiB": [Size(48, 128)],
    "64 vCPUs, 192 GiB": [Size(64, 192)],
    "32 vCPUs, 128 GiB": [Size(32, 128)],
    "40 vCPUs, 256 GiB": [Size(40, 256)],
    "128 vCPUs, 256 GiB": [Size(128, 256)],
    "mixed": [Size(48, 128), Size(32, 128), Size(128, 256), Size(40, 256), Size(64, 192)],
}
# The whole trace fills a fleet of this many vCPUs, at this much memory each, in a few hours.
_FILLED_VCPUS, _GIB_PER_VCPU = 12_000, 3

Trial = dict[str, FirstRefusal]  # by weights


def run(plan: Plan) -> Iterator[Figure]:
    """One pass, since every pass would give the same."""
    trace = _made_up_trace() if plan.quick else _given_trace()
    trials: list[Trial] = []
    for shape, sizes in SHAPES.items():
        of_shape = [
            trial(trace, [sizes[n % len(sizes)] for n in range(count)], hours)
            for count in plan.size(HOST_COUNTS, (2,))
            for hours in plan.size(HELD_OUT_HOURS, HELD_OUT_HOURS[:1])
        ]
        trials += of_shape
        for name in WEIGHTS:
            fill = fmean(each[name].fill for each in of_shape)
            yield Figure(f"Fill at first refusal, {shape}: {name}", 100 * fill, "%")
    yield from _summary(trials)


def trial(trace: Sequence[Arrival], hosts: Sequence[Size], hours: tuple[int, int]) -> Trial:
    usable = sum(min(host.vcpus, host.memory_gib / _GIB_PER_VCPU) for host in hosts)
    every = max(1, round(_FILLED_VCPUS / usable))
    arrivals = stretch(trace, hours[0] * HOUR, hours[1] * HOUR, every)
    firsts = {}
    for name, weights in WEIGHTS.items():
        if (first := replay(arrivals, hosts, weights, stop_at_refusal=True).first) is None:
            when = f"hours {hours[0]} to {hours[1]}"
            raise CannotMeasure(f"{when} of the trace do not fill {len(hosts)} hosts")
        firsts[name] = first
    return firsts


def _summary(trials: list[Trial]) -> Iterator[Figure]:
    for name in WEIGHTS:
        for what in ("fill", "cpu", "memory"):
            share = fmean(getattr(each[name], what) for each in trials)
            yield Figure(f"All fleets at first refusal, {what}: {name}", 100 * share, "%")
    for name in ("default", "negative"):
        leads = [100 * (each["packing"].fill - each[name].fill) for each in trials]
        yield Figure(f"Mean lead of packing over {name}", fmean(leads), "points", at_least(0.1))
        yield Figure(f"Least lead of packing over {name}", min(leads), "points")
        of_all = f"of {len(leads)}"
        yield Figure(f"Trials won against {name}", sum(lead > 0 for lead in leads), of_all)
        yield Figure(f"Trials lost against {name}", sum(lead < 0 for lead in leads), of_all)


def _given_trace() -> list[Arrival]:
    if not (path := os.environ.get(TRACE_VARIABLE)):
        raise CannotMeasure(
            f"set {TRACE_VARIABLE} to a trace file; see docs/reference/performance.md"
        )
    return read_trace(Path(path))


def _made_up_trace() -> list[Arrival]:
    rng, start = Random(0), HELD_OUT_HOURS[0][0] * HOUR
    sizes = [(2, 4096), (4, 8192), (8, 16_384), (8, 49_152)]
    return [Arrival(start + n, 0, 1, *rng.choice(sizes), None) for n in range(200)]
