"""Runs a benchmark in a fresh process, so that none inherits another's heap or caches."""

import importlib
import multiprocessing
import os
import signal
import warnings
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import NoReturn

from benchmarks.figures import CannotMeasure, Figure, Plan, medians


def measure(where: str, plan: Plan) -> list[Figure]:
    """``where`` is MODULE or MODULE:FUNCTION."""
    context = multiprocessing.get_context("spawn")
    answers, answering = context.Pipe(duplex=False)
    process = context.Process(target=_measure_here, args=(where, plan, answering))
    with answers:
        with answering:
            process.start()
        try:
            answer: list[Figure] | CannotMeasure = answers.recv()
        except EOFError:
            answer = CannotMeasure("its process ended with no figures")
        except KeyboardInterrupt:
            process.terminate()
            raise
        finally:
            process.join()
    if isinstance(answer, CannotMeasure):
        raise answer
    return answer


def interrupt_once() -> None:
    """SIGTERM acts as Ctrl-C does, and a second signal does not cut the cleaning up short."""
    numbers = (signal.SIGINT, signal.SIGTERM)

    def interrupt(*_: object) -> NoReturn:
        for number in numbers:
            signal.signal(number, lambda *_: None)
        raise KeyboardInterrupt

    for number in numbers:
        signal.signal(number, interrupt)


def _measure_here(where: str, plan: Plan, answering: Connection) -> None:
    interrupt_once()
    # oslo.messaging imports eventlet, whose warnings would bury the tables.
    os.environ.setdefault("EVENTLET_NO_GREENDNS", "yes")
    warnings.filterwarnings("ignore", message=r"\s*Eventlet (support )?is deprecated")
    module, _, function = where.partition(":")
    with suppress(KeyboardInterrupt):
        run = getattr(importlib.import_module(f"benchmarks.{module}"), function or "run")
        try:
            answering.send(medians(run(plan)))
        except CannotMeasure as error:
            answering.send(error)
