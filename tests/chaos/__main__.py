"""python -m tests.chaos: exit 0 if the cloud kept its promises, and 1 with what it broke."""

import argparse
import statistics
import sys

from tests.chaos.command import run_and_judge
from tests.chaos.run import BACKENDS, Plan, run

_NUMBERS = {
    "requests": "creates, deletes, leases and cancels, in all",
    "faults": "kills and pauses, in all",
    "wave": "faults that overlap, before the cloud is left to recover",
    "hosts": "simulated hosts; at least 10",
    "processes": "schedulers, and as many conductors and agents",
    "seed": "chooses the faults; their timing is the machine's",
}


def _plan():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--backend", choices=BACKENDS, default=Plan.backend)
    for name, meaning in _NUMBERS.items():
        default = getattr(Plan, name)
        parser.add_argument(f"--{name}", type=int, default=default, help=f"{meaning} ({default})")
    flags = vars(parser.parse_args())
    for name in _NUMBERS:
        if flags[name] < (least := 10 if name == "hosts" else 1):
            parser.error(f"--{name} must be at least {least}")
    return Plan(**flags)


def _tally(title, counts):
    print(f"{title}: {counts.total()}")
    for name, count in sorted(counts.items(), key=str):
        print(f"  {count:6}  {', '.join(name) if isinstance(name, tuple) else name}")


def _show(result):
    _tally("Requests", result.requests)
    _tally("Tries that were repeated", result.retries)
    _tally("Faults", result.faults)
    _tally("Leases", result.leases)
    print(f"Guests started: {result.guests_started}; then {result.filled_with} to fill the fleet")
    if times := result.recoveries:
        print(f"Recovery: median {statistics.median(times):.1f} s, longest {max(times):.1f} s")


def main():
    return run_and_judge(run, _plan(), _show)


if __name__ == "__main__":
    sys.exit(main())
