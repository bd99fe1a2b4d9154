"""What one project's heavy use does to another, which boots a server every 100 ms meanwhile.

Each load has a cloud of its own, since the longest hold and the peak memory last for its life.
"""

import os
import sys
from collections.abc import Iterator

from benchmarks.figures import CannotMeasure, Figure, Plan, at_most
from benchmarks.neighbours import api_loads, lease_loads, network_loads
from benchmarks.neighbours.trial import Load, Trial, trial_on

_WITH_OVN: dict[str, Load] = {
    "bulk-ports": network_loads.bulk_ports,
    "rule-changes": network_loads.rule_changes,
    "port-lists": network_loads.port_lists,
    "create-with-ports": network_loads.create_with_ports,
}
LOADS: dict[str, Load] = {
    "preemption": lease_loads.preemption,
    "reservations": lease_loads.reservations,
    "full-disk": api_loads.full_disk,
    "large-images": api_loads.large_images,
    "long-lists": api_loads.long_lists,
    "refused-creates": api_loads.refused_creates,
    "greedy-leases": lease_loads.greedy_leases,
    "own-size": lease_loads.own_size,
    "long-reads": api_loads.long_reads,
    "large-create": api_loads.large_create,
    **_WITH_OVN,
}
_ALSO_AT_TEN_TIMES = ("preemption", "reservations")
_SMALL_DISK_MB = 2048


def run(plan: Plan) -> Iterator[Figure]:
    chosen = os.environ.get("HOSTLER_BENCHMARK_LOADS", ",".join(LOADS)).split(",")
    if unknown := set(chosen) - LOADS.keys():
        raise CannotMeasure(f"no load is named {min(unknown)}; choose from {', '.join(LOADS)}")
    hosts = plan.size(200, 4)
    for name in chosen:
        disk_mb = _SMALL_DISK_MB if name == "full-disk" else None
        if disk_mb and os.geteuid():
            print(f"{name} is left out: only root can mount its small disk", file=sys.stderr)
            continue
        for _ in range(plan.repeat):
            with trial_on(hosts, disk_mb, name in _WITH_OVN) as usual:
                LOADS[name](usual)
                yield from _figures(name, usual)
            if name in _ALSO_AT_TEN_TIMES:
                with trial_on(10 * hosts) as large:
                    LOADS[name](large)
                    yield from _figures(f"{name}, ten times the size", large)
                ratio = large.cpu_seconds / usual.cpu_seconds
                yield Figure(f"{name}: CPU at ten times the size", ratio, "times", at_most(15))


def _figures(name: str, trial: Trial) -> Iterator[Figure]:
    if trial.cpu_seconds:
        yield Figure(f"{name}: CPU", trial.cpu_seconds, "s")
    for noun, creates, idle in (
        ("boot", trial.boots, trial.idle_boot),
        ("rule", trial.rules, trial.idle_rule),
    ):
        if not creates.seconds:
            continue
        for failure in sorted(set(creates.failures))[:3]:
            print(f"{name}: {failure}", file=sys.stderr)
        yield Figure(f"{name}: failed {noun}s", len(creates.failures), "", at_most(0))
        slowest = max(creates.seconds) / idle
        yield Figure(f"{name}: slowest {noun}", slowest, f"idle {noun}s", at_most(50))
    yield Figure(f"{name}: longest hold", 1000 * trial.longest_hold(), "ms", at_most(250))
    yield Figure(f"{name}: peak memory", trial.peak_mb(), "MiB", at_most(500))
