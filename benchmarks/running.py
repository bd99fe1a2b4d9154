"""Runs a benchmark in a fresh process, so that none inherits another's heap or caches."""

import importlib
import multiprocessing
import signal
from concurrent.futures import ProcessPoolExecutor

from benchmarks.figures import Figure, Plan, medians


def measure(where: str, plan: Plan) -> list[Figure]:
    """``where`` is MODULE or MODULE:FUNCTION."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_measure_here, where, plan).result()


def _measure_here(where: str, plan: Plan) -> list[Figure]:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that what it started stops too
    module, _, function = where.partition(":")
    run = getattr(importlib.import_module(f"benchmarks.{module}"), function or "run")
    return medians(run(plan))
