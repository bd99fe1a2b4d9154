"""Kill each process at each step of each kind of move. Exit 1 if a promise is broken."""

import argparse
import sys

from tests.chaos.command import run_and_judge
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

    def show(result):
        print(*crash_table.lines(result.crashes, plan.cells()), f"Kills: {result.kills}", sep="\n")

    return run_and_judge(run, plan, show)


if __name__ == "__main__":
    sys.exit(main())
