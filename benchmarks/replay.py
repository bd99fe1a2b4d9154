"""Replay a trace of arrivals through the scheduler's planner, in virtual time."""

import argparse
import heapq
import math
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from random import Random

from msgspec import Struct

from benchmarks.traces import Arrival, BadTrace, read_trace, stretch
from hostler.conf import defaults
from hostler.model.flavors import Flavor
from hostler.model.hosts import Host, Inventory
from hostler.model.images import Image
from hostler.model.servers import Spec
from scheduler.fleet import Fleet
from scheduler.fleet.columns import CPU, MEMORY
from scheduler.placement.planner import Placement, Planner, Settings
from scheduler.placement.request_specs import RequestSpec
from scheduler.placement.scoring import load_rules

HOUR = 3600
MAX_HOSTS = 100_000
_RESOURCES = ("ram", "cpu", "disk")
# Options of [filter_scheduler].
WEIGHTS: dict[str, dict[str, float]] = {
    "default": {},
    "negative": {f"{name}_weight_multiplier": -1 for name in _RESOURCES},
    "packing": {f"{name}_weight_multiplier": 0 for name in _RESOURCES}
    | {"packing_weight_multiplier": 1},
}
_IMAGE = Image(id="trace", name=None)


class Size(Struct, frozen=True):
    """What a host offers, after reserves and ratios."""

    vcpus: int
    memory_gib: int


class FirstRefusal(Struct, frozen=True):
    arrival: Arrival
    # The shares of the fleet that were claimed.
    cpu: float
    memory: float

    @property
    def fill(self) -> float:
        """Of the fuller resource, since the mix of sizes may keep the other from ever filling."""
        return max(self.cpu, self.memory)


class Outcome(Struct, frozen=True):
    placed: int
    refused: int
    refused_vcpus: int
    first: FirstRefusal | None


def replay(
    trace: Iterable[Arrival],
    hosts: Sequence[Size],
    weights: Mapping[str, float],
    stop_at_refusal: bool = False,
) -> Outcome:
    """The planner is told of each arrival when it comes, and never of a lifetime."""
    planner = _planner(hosts, weights)
    leaving: list[tuple[int, int, list[Placement]]] = []
    placed, refused, refused_vcpus, first = 0, 0, 0, None
    for order, arrival in enumerate(trace):
        while leaving and leaving[0][0] <= arrival.at_s:
            planner.undo(heapq.heappop(leaving)[2])
        placements = planner.plan(_req_spec(arrival))
        placed += len(placements)
        left_over = arrival.count - len(placements)
        refused += left_over
        refused_vcpus += left_over * arrival.vcpus
        if refused and first is None:
            fleet = planner.fleet
            first = FirstRefusal(arrival, _claimed(fleet, CPU), _claimed(fleet, MEMORY))
            if stop_at_refusal:
                break
        if arrival.lifetime_s is not None:
            # Even the briefest server needs room beside those that arrive with it.
            heapq.heappush(leaving, (arrival.at_s + max(arrival.lifetime_s, 1), order, placements))
    return Outcome(placed, refused, refused_vcpus, first)


def _planner(sizes: Sequence[Size], weights: Mapping[str, float]) -> Planner:
    conf = defaults(filter_scheduler=weights)
    hosts = (_host(number, size) for number, size in enumerate(sizes))
    fleet = Fleet(hosts, conf.default_availability_zone)
    return Planner(fleet, load_rules(conf), Random(0), Settings())


def _host(number: int, size: Size) -> Host:
    name = f"host-{number}"
    has = Inventory(vcpus=size.vcpus, memory_mb=size.memory_gib * 1024, disk_gb=1)
    return Host(id=number, uuid=name, name=name, agent=name, inventory=has, capacity=has.capacity)


def _req_spec(arrival: Arrival) -> RequestSpec:
    flavor = Flavor(id="", name="", vcpus=arrival.vcpus, memory_mb=arrival.memory_mb, root_gb=0)
    return RequestSpec(spec=Spec(flavor=flavor, image=_IMAGE), count=arrival.count)


def _claimed(fleet: Fleet, resource: int) -> float:
    return 1 - int(fleet.everyone.free(resource).sum()) / int(
        fleet.everyone.capacity(resource).sum()
    )


def _hosts(text: str) -> list[Size]:
    found = re.fullmatch(":".join([r"([1-9][0-9]{0,5})"] * 3), text.strip())
    if not found:
        wanted = "three whole numbers from 1 to 999999, as in 50:48:128"
        raise argparse.ArgumentTypeError(f"{text!r} is not {wanted}")
    count, vcpus, memory_gib = map(int, found.groups())
    return [Size(vcpus, memory_gib)] * count


def _arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.replay", description=__doc__)
    add = parser.add_argument
    add("trace", type=Path, help="a CSV file; see docs/reference/performance.md")
    add(
        "--hosts",
        type=_hosts,
        action="extend",
        required=True,
        metavar="COUNT:VCPUS:GIB",
        help="what hosts offer after reserves and ratios; repeat it for a mixed fleet",
    )
    add("--weights", choices=WEIGHTS, action="append", help="default: each in turn")
    add("--every", type=int, default=1, metavar="N", help="keep only every Nth batch")
    add("--from-hour", type=float, default=0, metavar="H", help="start here, with an empty fleet")
    add("--until-hour", type=float, default=math.inf, metavar="H", help="default: the end")
    args = parser.parse_args(argv)
    if len(args.hosts) > MAX_HOSTS:
        parser.error(f"--hosts: the limit is {MAX_HOSTS} in all")
    if args.every < 1:
        parser.error("--every must be at least 1")
    if not 0 <= args.from_hour < args.until_hour:
        parser.error("--from-hour must be at least 0, and less than --until-hour")
    return args


def _words(outcome: Outcome) -> str:
    counts = f"{outcome.placed:,} placed, {outcome.refused:,} refused"
    if (first := outcome.first) is None:
        return counts
    arrival = first.arrival
    return (
        f"{counts} ({outcome.refused_vcpus:,} vCPUs). First at hour {arrival.at_s / HOUR:.1f} "
        f"({arrival.vcpus} vCPUs, {arrival.memory_mb} MiB), with {first.cpu:.1%} of CPU and "
        f"{first.memory:.1%} of memory claimed"
    )


def main(argv: Sequence[str] | None = None) -> int:
    args = _arguments(argv)
    try:
        whole = read_trace(args.trace)
        trace = stretch(whole, args.from_hour * HOUR, args.until_hour * HOUR, args.every)
        if not trace:
            raise BadTrace(f"{args.trace} has no arrival in those hours and batches")
    except BadTrace as error:
        print(error, file=sys.stderr)
        return 1
    for name in args.weights or WEIGHTS:
        print(f"{name}: {_words(replay(trace, args.hosts, WEIGHTS[name]))}.", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
