"""Runs many seeds, or replays one with its trace."""

import argparse
import gc
import hashlib
import signal
import sys
import threading
import time
import warnings
from collections import Counter
from contextlib import nullcontext
from itertools import takewhile


def main():
    with warnings.catch_warnings(action="ignore"):  # of what oslo.messaging imports
        from tests.simulation import guards
        from tests.simulation.moves import crash_matrix
        from tests.simulation.run import THEMES, run_case, simulate, theme_of
        from tests.support import crash_table

    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--seed", type=int, help="replay this seed, and print its trace")
    parser.add_argument("--seeds", type=int, default=1000, help="how many to run (default 1000)")
    parser.add_argument("--first", type=int, default=0, help="the first of them (default 0)")
    parser.add_argument("--theme", choices=THEMES, help="of those seeds, run only these")
    parser.add_argument(
        "--case", "--tour", type=int, help="replay this crash case, and print its trace"
    )
    parser.add_argument(
        "--cases",
        "--tours",
        type=int,
        help=f"run cases of the crash matrix instead of seeds; it has {len(crash_matrix.CASES)}",
    )
    parser.add_argument("--without", choices=guards.WITHOUT, help="take this guard out")
    arguments = parser.parse_args()
    first, of_matrix = arguments.first, (arguments.case, arguments.cases) != (None, None)
    one = arguments.case if of_matrix else arguments.seed
    if one is not None:
        seeds, echo = [one], print
    elif of_matrix:
        seeds, echo = range(first, first + arguments.cases), None
    else:
        seeds, echo = range(first, first + arguments.seeds), None
        seeds = [seed for seed in seeds if arguments.theme in (None, theme_of(seed))]

    gc.freeze()  # or each collection walks every module that was imported
    gc.set_threshold(50_000)
    seen, crashes, digest, failed = Counter(), Counter(), hashlib.sha256(), 0
    runs, interrupted = 0, threading.Event()
    if not echo:  # so that Ctrl-C still gives the sums
        signal.signal(signal.SIGINT, lambda *_: interrupted.set())
    for seed in takewhile(lambda _: not interrupted.is_set(), seeds):
        runs += 1
        with guards.WITHOUT.get(arguments.without, nullcontext)():
            run = (run_case if of_matrix else simulate)(seed, echo)
        seen += run.seen
        crashes += run.crashes
        digest.update(run.digest.encode())
        if run.failure:
            failed += 1
            print(run.report(arguments.without), flush=True)
    if not echo:
        for what, count in sorted(seen.items()):
            print(f"{count:9} {what}")
        print(*crash_table.lines(crashes), sep="\n")
    print(f"Runs: {runs}. Failed: {failed}. Digest: {digest.hexdigest()[:16]}.")
    print(f"CPU: {time.process_time():.0f} s.", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
