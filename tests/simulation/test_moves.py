from collections import Counter
from unittest import mock

import pytest

from tests.simulation import checks, guards
from tests.simulation.moves import crash_matrix
from tests.simulation.run import run_case, simulate, theme_of
from tests.support.crash_table import CELLS

pytestmark = pytest.mark.xdist_group("simulation")

# Each guard, the kind and storage of a case that misses it, and the check that then fails.
MISSED_BY_A_CASE = {
    "halts": ("cold, reverted", "shared", "no guest runs twice"),
    "kept-ends": ("live", "local", "the only copy is kept"),
    "discards": ("cold", "shared", "the only copy is kept"),
    "stale-discards": ("evacuation", "shared", "the only copy is kept"),
    "stale-guests": ("evacuation", "local", "guests are claimed"),
    "returns": ("evacuation", "local", "stale guests go"),
    "void-commands": ("evacuation", "local", "no guest runs twice"),
    "deadlines": ("live, overdue", "shared", "tasks end"),
    "confirm-windows": ("cold, unattended", "local", "moves end"),
    "forced-pauses": ("live, forced", "local", "forced guests run"),
    "former-fits": ("pinned resize in place", "local", "pins and pages are claimed"),
    "own-sizes": ("leased resize", "local", "guests fit their claims"),
    "quota-settling": ("resize, reverted", "shared", "audit is clean"),
}


def _crashes_of(numbers):
    crashes = Counter()
    for number in numbers:
        run = run_case(number)
        assert not run.failure, run.report()
        crashes += run.crashes
    return crashes


def test_every_kind_of_move_outlives_a_crash_at_each_step():
    """A kind has six cases, so every fifth takes each kind, and storages and victims in turn."""
    crashes = _crashes_of(range(0, len(crash_matrix.CASES), 5))

    for part in ("kind", "storage", "step", "victim"):
        met, all_ = ({getattr(cell, part) for cell in each} for each in (crashes, CELLS))
        assert met == all_


@pytest.mark.slow
def test_every_kind_of_move_outlives_a_crash_of_each_process_at_each_step():
    crashes = _crashes_of(range(len(crash_matrix.CASES)))

    assert [cell for cell in CELLS if not crashes[cell]] == []


@pytest.mark.parametrize("guard", MISSED_BY_A_CASE)
def test_a_case_fails_without(guard):
    kind, storage, check = MISSED_BY_A_CASE[guard]
    first = crash_matrix.CASES.index(crash_matrix.Case(kind, storage, "destination"))
    # A case's number is also its seed, and changes as kinds are added. The cases repeat.
    numbers = (first + turn * len(crash_matrix.CASES) for turn in range(10))
    with guards.WITHOUT[guard](), mock.patch.dict(checks.ALWAYS["moves"]) as always:
        del always["ports are bound where guests run"]  # it would see a second guest sooner
        failed = next((run for run in map(run_case, numbers) if run.failure), None)

    assert failed, "the crash matrix does not notice"
    assert failed.check == check, failed.report()
    assert not run_case(failed.number).failure


@pytest.mark.slow
@pytest.mark.parametrize("guard", [g for g in guards.OF_MOVES if g not in MISSED_BY_A_CASE])
def test_a_seed_fails_without(guard):
    seeds = (seed for seed in range(3000) if theme_of(seed) == "moves")
    with guards.WITHOUT[guard]():
        failed = next((run for run in map(simulate, seeds) if run.failure), None)

    assert failed, "the simulation does not notice"
    assert failed.check != "no unexpected error", failed.report()
    assert not simulate(failed.number).failure
