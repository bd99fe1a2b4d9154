"""Time boots on the cloud that the OS_* variables name. The account must be an admin's."""

import argparse
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks import flags
from benchmarks.figures import CannotMeasure, Figure, medians
from benchmarks.load import rows
from benchmarks.load.boots import CLIENTS, load_on
from benchmarks.results import Results, this_machine
from benchmarks.running import interrupt_once
from benchmarks.table import table


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.load", description=__doc__)
    for flag, default, meaning in (
        ("--servers", 200, "in each burst"),
        ("--clients", CLIENTS, "that send a burst"),
        ("--lone-servers", 11, "booted one at a time in each pass"),
        ("--warm-up", 50, "boots before the first pass"),
        ("--repeat", 3, "passes"),
    ):
        text = f"{meaning} (default: {default})"
        parser.add_argument(flag, type=flags.count, default=default, metavar="N", help=text)
    add = parser.add_argument
    add("--pids", type=pid_files, default={}, metavar="DIR", help="NAME.pid files, for CPU time")
    add("--label", default="Peer", help="the cloud's name in tables and charts")
    add("--json", type=flags.output, metavar="FILE", help="write the figures here too")
    return parser.parse_args()


def pid_files(folder: str) -> dict[str, int]:
    if pids := {path.stem: int(path.read_text()) for path in sorted(Path(folder).glob("*.pid"))}:
        return pids
    raise argparse.ArgumentTypeError(f"{folder} holds no .pid file")


def measure(args: argparse.Namespace) -> Iterator[Figure]:
    with load_on(os.environ, args.pids) as load:
        yield Figure(rows.HOSTS, load.hosts_up(), "")
        yield Figure("Servers in a burst", args.servers, "")
        load.burst(args.warm_up, args.clients)
        for _ in range(args.repeat):
            yield from rows.of_burst(load.burst(args.servers, args.clients))
            yield rows.of_lone_boots(load.one_at_a_time(args.lone_servers))


def main() -> int:
    args = arguments()
    interrupt_once()
    try:
        figures = medians(measure(args))
    except KeyboardInterrupt:
        return 130
    except CannotMeasure as error:
        print(error, file=sys.stderr)
        return 1
    print(table(figures))
    if args.json:
        results = Results(this_machine(), args.repeat, False, {"load": figures}, {}, args.label)
        results.write(args.json)
    return 0


if __name__ == "__main__":
    sys.exit(main())
