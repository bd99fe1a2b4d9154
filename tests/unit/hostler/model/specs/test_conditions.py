import pytest

from hostler.model.errors import Invalid
from hostler.model.specs import conditions


@pytest.mark.parametrize(
    ("condition", "meeting", "failing"),
    [
        ("1", ["1", 1], ["1.0", "11"]),
        ("two words", ["two words"], ["two"]),
        ("= 2", ["2", "2.5", 3], ["1", "many", "nan", "inf"]),
        ("== 2", ["2.0"], ["3"]),
        ("!= 2", ["3"], ["2.0", "many"]),
        (">= 2", ["2", "10"], ["1.9"]),
        ("<= 2", ["2", "-1"], ["10"]),
        ("s== a", ["a", ("b", "a")], ["A", ()]),
        ("s!= a", ["b"], ["a"]),
        ("s< 2", ["10"], ["2"]),
        ("s<= b", ["a", "b"], ["c"]),
        ("s> b", ["c"], ["b"]),
        ("s>= b", ["b", "c"], ["a"]),
        ("<in> avx", ["avx2", ("avx",)], ["sse", ("avx2",)]),
        ("<all-in> aes  mmx", ["mmx,aes", ("aes", "mmx", "sse")], ["aes", ("mmx",)]),
        ("<or> a <or> b", ["a", "b"], ["ab", "<or>"]),
    ],
)
def test_operators(condition, meeting, failing):
    conditions.check(condition)
    assert [v for v in meeting + failing if conditions.matches(v, condition)] == meeting


@pytest.mark.parametrize(
    "condition",
    [
        *("> 2", "<2", ">=2", "=2", "<any> a"),
        *("=", "= many", "== nan", ">= 1 2", "s== a b", "<in>", "<all-in>"),
        *("<or>", "<or> a b", "<or> a b c", "<or> a <or>"),
    ],
)
def test_a_malformed_condition_is_refused_and_quoted(condition):
    with pytest.raises(Invalid, match=f"'{condition}' must"):
        conditions.check(condition)


def test_a_version_must_meet_every_bound():
    versions = [7_001_999, 7_002_000, 8_000_001, 9_999_999, 10_000_000]
    within = [v for v in versions if conditions.in_version_range(v, ">=7.2, <10,!= 8.0.1")]
    assert list(map(conditions.spell_version, within)) == ["7.2.0", "9.999.999"]


@pytest.mark.parametrize("text", ["", "7.2", ">=7,", "=7", ">=7.x", ">=1.2.3.4", ">=7002000"])
def test_a_malformed_range_is_refused(text):
    with pytest.raises(Invalid, match="range of versions"):
        conditions.check_version_range(text)
