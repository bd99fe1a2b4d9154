"""Kill each process at each step of each kind of move. Exit 1 if a promise is broken."""

import argparse
import shutil
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from tests.chaos.moves.run import Plan, run
from tests.chaos.run import BACKENDS
from tests.support import crash_table


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos.moves", description=__doc__)
    parser.add_argument("--backend", choices=BACKENDS, default=Plan.backend)
    parser.add_argument(
        "--seed", type=int, default=Plan.seed, help="chooses who is dead while a step is taken"
    )
    parser.add_argument("--kind", choices=Plan.kinds, action="append", help="make only these moves")
    asked = parser.parse_args()
    plan = Plan(asked.backend, asked.seed, tuple(dict.fromkeys(asked.kind or Plan.kinds)))
    began = time.monotonic()
    folder = Path(tempfile.mkdtemp(prefix="hostler-chaos-"))
    print(f"The logs are in {folder}/cloud/log, and stay there if the run fails.", flush=True)
    result = run(plan, folder, partial(print, flush=True))
    print(*crash_table.lines(result.crashes, plan.cells()), f"Kills: {result.kills}", sep="\n")
    for problem in result.problems:
        print(f"PROBLEM: {problem}")
    print(f"{'Failed' if result.problems else 'Passed'} in {time.monotonic() - began:.0f} s")
    if not result.problems:
        shutil.rmtree(folder)
    return 1 if result.problems else 0


if __name__ == "__main__":
    sys.exit(main())
