import re
from pathlib import Path

from tests.tempest import verdict


def test_skips_and_missing_tests_are_faults():
    expected = verdict.expected_counts("# A heading\n\n^a\\.  # 2\n^b\\.  # 1\n")
    passing = {"a.one": "success", "a.two": "success", "b.one": "success"}
    assert verdict.faults(passing, expected) == []
    assert verdict.faults(passing | {"setUpClass (c)": "skip"}, expected) == [
        "skip: setUpClass (c)"
    ]
    del passing["a.two"]
    assert verdict.faults(passing, expected) == ["1 tests passed, and 2 should: ^a\\."]


def test_each_exclusion_has_its_reason():
    lines = Path(__file__).with_name("exclude.txt").read_text().splitlines()
    exclusions = [line for line in lines if line and not line.startswith("#")]
    assert exclusions and all(re.fullmatch(r"\S+  # \w.+", line) for line in exclusions)
