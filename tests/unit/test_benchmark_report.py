from xml.etree import ElementTree

import msgspec
import pytest

from benchmarks import report
from benchmarks.figures import CannotMeasure, Figure, medians
from benchmarks.load.rows import HOSTS, LATENCY, RATE
from benchmarks.peers import compare
from benchmarks.results import Machine, Results

MACHINE = Machine("a processor", 2, 8.0, "Linux", "3.11", "3.40")


def run_of(label, rate, latency, hosts=50):
    figures = [Figure(HOSTS, hosts, ""), Figure(RATE, rate, ""), Figure(LATENCY, latency, "ms")]
    return Results(MACHINE, 3, False, {"boots": figures}, {}, label)


OURS = run_of("Hostler", 300, 10)
PEERS = [run_of("plain", 1, 800), run_of("<tuned>", 2, 900)]


def test_a_figure_is_the_median_of_its_passes():
    (figure,) = medians(Figure("rate", value, "") for value in (9, 1, 2))
    assert (figure.value, figure.passes) == (2, (9, 1, 2))


def test_each_row_is_compared_with_the_run_that_wins_it():
    outcomes = [(o.ours.name, o.peer, o.times_better) for o in compare(OURS, PEERS)]
    assert outcomes == [(RATE, "<tuned>", 150), (LATENCY, "plain", 80)]


def test_a_peer_on_another_fleet_or_machine_is_refused():
    with pytest.raises(CannotMeasure, match="had 2 hosts"):
        compare(OURS, [run_of("small", 1, 800, hosts=2)])
    larger = msgspec.structs.replace(MACHINE, cores=4)
    with pytest.raises(CannotMeasure, match="another machine"):
        compare(OURS, [msgspec.structs.replace(PEERS[0], machine=larger)])


def test_a_benchmark_counts_as_it_went_the_last_time():
    failed = Results(MACHINE, 3, False, {}, {"boots": "no broker"})
    assert report.merged([failed, OURS]) == OURS
    assert report.merged([OURS, failed]) == failed


def test_a_report_says_which_targets_are_met():
    text = report.report(OURS, PEERS)
    assert "≥ 200: **missed**" in text and "≥ 20: met" in text


def test_a_page_keeps_its_prose_and_gets_figures_and_a_chart(tmp_path):
    page = tmp_path / "speed.md"
    page.write_text(
        "Before\nMeasured on stale\n\n| Measure | Hostler | The peer's best | Times better |\n"
        f"| --- | --- | --- | --- |\n| {RATE} | stale | stale | stale |\n"
        "| Not in this run | 1 | 2 | 3 |\n\nAfter\n"
    )

    report.write_page(page, OURS, PEERS)

    text = page.read_text()
    assert text.startswith("Before\n") and text.endswith("\nAfter\n") and "stale" not in text
    assert f"| {RATE} | 300 | 2 (<tuned>) | 150 |\n| Not in this run | 1 | 2 | 3 |\n" in text
    assert "<tuned>" in ElementTree.parse(tmp_path / "speed.svg").getroot().itertext()


def test_a_table_with_empty_cells_and_escaped_bars_is_kept_as_it_is():
    table = "| Plan | Alone | Beside |\n| --- | --- | --- |\n| None | | 5 ms |\n| a\\|b | | |\n"
    assert report._refreshed(table, {}) == table
