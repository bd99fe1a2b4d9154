"""Replay a Haizea workload through the real lease logic, in virtual time."""

import argparse
import re
import sys
import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import msgspec

from benchmarks.figures import CannotMeasure
from benchmarks.leases.cloud import ReplayTarget
from benchmarks.leases.replay import Replay
from benchmarks.leases.summary import Summary, as_text, summarise
from benchmarks.leases.workloads import MAX_AMOUNT, MAX_HOSTS, BadWorkload, read_workload
from hostler.ledger.migrations import migrate
from hostler.model.allocations import MILLI, Amounts

_MOST_CPUS = 100_000


def _hosts(text: str) -> list[Amounts]:
    match = re.fullmatch(r"([0-9]{1,9}):([0-9]{1,9}):([0-9]{1,9})", text.replace(" ", ""))
    count, cpus, memory_mb = map(int, match.groups()) if match else (0, 0, 0)
    if not (0 < count <= MAX_HOSTS and 0 < cpus <= _MOST_CPUS and 0 < memory_mb <= MAX_AMOUNT):
        limits = f"{MAX_HOSTS}:{_MOST_CPUS}:{MAX_AMOUNT}"
        raise argparse.ArgumentTypeError(f"must be from 1:1:1 to {limits}, not {text!r}")
    return [Amounts(cpus * MILLI, memory_mb)] * count


def _arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.leases", description=__doc__)
    add = parser.add_argument
    add("workload", type=Path, help="an .lwf file; see docs/reference/performance.md")
    add(
        "--hosts",
        type=_hosts,
        action="extend",
        metavar="COUNT:CPUS:MIB",
        help="in place of the file's site; repeat it for a mixed fleet",
    )
    add("--backfill", choices=("on", "off"), default="on", help="default: on")
    add(
        "--preemption",
        choices=("suspend", "requeue", "off"),
        default="suspend",
        help="default: suspend",
    )
    add("--json", action="store_true", help="print JSON, with times in seconds")
    args = parser.parse_args(argv)
    if len(args.hosts or ()) > MAX_HOSTS:
        parser.error(f"--hosts: the limit is {MAX_HOSTS} in all")
    return args


def _replay(args: argparse.Namespace) -> Summary:
    workload = read_workload(args.workload)
    if not (hosts := args.hosts or workload.hosts):
        raise BadWorkload(f"{args.workload} has no <site>; give hosts, such as --hosts 4:1:1024")
    options = {"backfill": args.backfill == "on", "preemption": args.preemption}
    with tempfile.TemporaryDirectory(prefix="hostler-") as folder:
        migrate.upgrade(connection := f"sqlite:///{folder}/ledger.sqlite")
        with closing(ReplayTarget(connection, hosts, options)) as cloud:
            return summarise(Replay(cloud).run(workload.requests), hosts)


def main(argv: Sequence[str] | None = None) -> int:
    args = _arguments(argv)
    try:
        summary = _replay(args)
    except CannotMeasure as error:
        print(error, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    print(msgspec.json.encode(summary).decode() if args.json else as_text(summary))
    return 0


if __name__ == "__main__":
    sys.exit(main())
