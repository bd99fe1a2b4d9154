"""Runs many seeds, or replays one with its trace."""

import argparse
import gc
import hashlib
import sys
import time
import warnings
from collections import Counter
from contextlib import nullcontext


def main():
    with warnings.catch_warnings(action="ignore"):  # of what oslo.messaging imports
        from tests.simulation import guards
        from tests.simulation.run import simulate

    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--seed", type=int, help="replay this seed, and print its trace")
    parser.add_argument("--seeds", type=int, default=1000, help="how many to run (default 1000)")
    parser.add_argument("--first", type=int, default=0, help="the first of them (default 0)")
    parser.add_argument("--without", choices=guards.WITHOUT, help="take this guard out")
    arguments = parser.parse_args()
    if arguments.seed is None:
        seeds, echo = range(arguments.first, arguments.first + arguments.seeds), None
    else:
        seeds, echo = [arguments.seed], print

    gc.freeze()  # or each collection walks every module that was imported
    gc.set_threshold(50_000)
    seen, digest, failed = Counter(), hashlib.sha256(), 0
    for seed in seeds:
        with guards.WITHOUT.get(arguments.without, nullcontext)():
            run = simulate(seed, echo)
        seen += run.seen
        digest.update(run.digest.encode())
        if run.failure:
            failed += 1
            print(run.report(arguments.without), flush=True)
    if not echo:
        for what, count in sorted(seen.items()):
            print(f"{count:9} {what}")
    print(f"Seeds: {len(seeds)}. Failed: {failed}. Digest: {digest.hexdigest()[:16]}.")
    print(f"CPU: {time.process_time():.0f} s.", file=sys.stderr)
    return 1 if failed else 0


sys.exit(main())
