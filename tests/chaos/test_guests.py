"""The watcher sees what was wrong for only a moment."""

import pytest

from tests.chaos.guests import Watcher, judge
from tests.chaos.workload import Expected, Group
from tests.support.hypervisor import Hypervisor

APART, TOGETHER = Group("1", "anti-affinity"), Group("2", "affinity")
OWED = {
    "plain": Expected(2, None, "ACTIVE"),
    "large": Expected(3, None, "ACTIVE"),
    **{f"apart{number}": Expected(1, APART, "ACTIVE") for number in (1, 2)},
    **{f"together{number}": Expected(1, TOGETHER, "ACTIVE") for number in (1, 2)},
}


@pytest.mark.parametrize(
    ("history", "problems"),
    [
        ("a+plain a-plain a+large a+apart1 a-apart1 a+apart2", []),
        ("a+plain b+plain b-plain", ["plain ran on b and a at once"]),
        ("a+plain a+plain", ["plain was started again on a"]),
        ("a+plain a-plain b+plain", ["plain was started again on b"]),
        ("a+plain a+large a-plain", ["large took a to 5 of 4 vCPUs"]),
        ("a+apart1 a+apart2 a-apart1", ["apart2 on a broke its group's anti-affinity"]),
        ("a+together1 b+together2", ["together2 on b broke its group's affinity"]),
        ("a+stray a-stray", ["a started stray, which no request was answered with"]),
    ],
)
def test_a_history_is_judged(tmp_path, history, problems):
    with Watcher(tmp_path, "ab") as watcher:
        for step in history.split():
            hypervisor = Hypervisor(tmp_path, step[0])
            (hypervisor.plant if step[1] == "+" else hypervisor.remove)(step[2:])
    assert list(judge(watcher.changes, OWED, {"a": 4, "b": 4})) == problems
