"""What the commands of the chaos runs share: a folder for the logs, and the verdict."""

import shutil
import tempfile
import time
from functools import partial
from pathlib import Path


def run_and_judge(run, plan, show):
    """`show` prints the result's own figures. Returns the exit status."""
    began = time.monotonic()
    folder = Path(tempfile.mkdtemp(prefix="hostler-chaos-"))
    print(f"The logs are in {folder}/cloud/log, and stay there if the run fails.", flush=True)
    result = run(plan, folder, partial(print, flush=True))
    show(result)
    for problem in result.problems:
        print(f"PROBLEM: {problem}")
    print(f"{'Failed' if result.problems else 'Passed'} in {time.monotonic() - began:.0f} s")
    if not result.problems:
        shutil.rmtree(folder)
    return 1 if result.problems else 0
