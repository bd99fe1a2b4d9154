import pytest

from hostler.model.errors import Invalid
from hostler.model.leases import LeaseKind, read_duration, read_start, read_yes_no

NOW = 1_893_456_000.0  # 2030-01-01 00:00:00 UTC


@pytest.mark.parametrize(
    ("text", "kind", "delay"),
    [
        (" NOW\r\n", LeaseKind.IMMEDIATE, None),
        ("Best_Effort", LeaseKind.BEST_EFFORT, None),
        ("best-effort", LeaseKind.BEST_EFFORT, None),
        ("+00:00:30", LeaseKind.RESERVATION, 30),
        (" + 100:01:02 ", LeaseKind.RESERVATION, 360_062),
        ("2030-01-01  01:00:00", LeaseKind.RESERVATION, 3600),
        ("2030-01-01t01:00:00z", LeaseKind.RESERVATION, 3600),
        ("2030-01-01T03:00+02:00", LeaseKind.RESERVATION, 3600),
    ],
)
def test_a_start_gives_the_kind_and_the_time(text, kind, delay):
    assert read_start(text, NOW) == (kind, delay and NOW + delay)


@pytest.mark.parametrize(
    "text",
    ["", "soon", "+30", "+00:60:00", "2030-01-01", "2030-02-30 00:00:00", "9999-01-01 00:00"],
)
def test_a_bad_start_is_refused_by_name(text):
    with pytest.raises(Invalid, match=r"^start must be"):
        read_start(text, NOW)


@pytest.mark.parametrize(
    ("text", "seconds"), [(" UnLimited ", None), ("48:00:01", 172_801), ("90", 90), ("1.5", 1.5)]
)
def test_a_duration_is_in_seconds(text, seconds):
    assert read_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "0", "00:00:00", "-5", "nan", "1:30", "9" * 12, "9" * 5000])
def test_a_bad_duration_is_refused_by_name(text):
    with pytest.raises(Invalid, match=r"^duration must be"):
        read_duration(text)


def test_what_is_neither_yes_nor_no_is_refused():
    assert [read_yes_no(text) for text in (" YES", "True", "No ")] == [True, True, False]
    with pytest.raises(Invalid, match=r"^preemptible must be"):
        read_yes_no("yse")
