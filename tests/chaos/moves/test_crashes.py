import pytest

from tests.chaos.moves.run import Plan, run

SHORT = Plan(kinds=("live", "evacuation"), victims=("destination",))


@pytest.mark.parametrize(
    "plan", [SHORT, pytest.param(Plan(), marks=pytest.mark.slow)], ids=["short", "whole"]
)
def test_moves_outlive_a_kill_at_each_step(tmp_path, plan):
    result = run(plan, tmp_path)
    assert result.problems == []
    assert {cell.kind for cell in result.crashes} == set(plan.kinds)
