"""Turn the JSON of runs into tables and a chart, with ratios against the best of a peer's runs."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import msgspec

from benchmarks import flags
from benchmarks.chart import chart
from benchmarks.figures import CannotMeasure
from benchmarks.peers import Outcome, compare
from benchmarks.results import Results
from benchmarks.table import amount, markdown, number, table, verdict

BEGIN, END = "<!-- figures: written by python -m benchmarks.report -->", "<!-- end of figures -->"


def merged(runs: Sequence[Results]) -> Results:
    """A benchmark that was run again counts as it went the last time."""
    if len({(run.machine, run.repeat, run.quick) for run in runs}) > 1:
        raise CannotMeasure("the runs differ in their machine, --repeat or --quick")
    whole = msgspec.structs.replace(runs[0], figures={}, failures={})
    for run in runs:
        for name in (*run.figures, *run.failures):
            whole.failures.pop(name, None)
        whole.figures.update(run.figures)
        whole.failures.update(run.failures)
        for name in run.failures:
            whole.figures.pop(name, None)
    return whole


def report(ours: Results, peers: Sequence[Results], chart_link: str | None = None) -> str:
    machine = ours.machine
    parts = [
        f"Measured on {machine.cores} cores of {machine.processor} with {machine.memory_gib:g} GiB,"
        f" {machine.system}, Python {machine.python} and SQLite {machine.sqlite}."
        f" Passes for each median: {ours.repeat}."
    ]
    if ours.quick:
        parts.append("**This run was `--quick`, so its figures mean nothing.**")
    if chart_link:
        parts.append(f"![Boots a second, and the time of one boot]({chart_link})")
    if outcomes := compare(ours, peers):
        headings = ("Measure", ours.label, "The peer's best", "Times better", "Target")
        parts.append(markdown(headings, map(_contest_row, outcomes)))
    for name, figures in ours.figures.items():
        parts += [f"### `{name}`", table(figures)]
    for name, reason in ours.failures.items():
        parts += [f"### `{name}`", f"It failed: {reason}"]
    for peer in peers:
        figures = [figure for each in peer.figures.values() for figure in each]
        parts += [f"### {peer.label}", table(figures)]
    return "\n\n".join(parts)


def _contest_row(outcome: Outcome) -> tuple[str, ...]:
    times, theirs = outcome.times_better, f"{amount(outcome.theirs)} ({outcome.peer})"
    ours, target = outcome.ours, outcome.contest.target
    return ours.name, amount(ours), theirs, number(times), verdict(times, target)


def write_page(page: Path, ours: Results, peers: Sequence[Results]) -> None:
    before, _, rest = page.read_text(encoding="utf-8").partition(BEGIN)
    _, end, after = rest.partition(END)
    if not end:
        raise CannotMeasure(f"{page} lacks the lines {BEGIN} and {END}")
    picture = page.with_suffix(".svg")
    figures = report(ours, peers, picture.name)
    picture.write_text(chart(ours, peers), encoding="utf-8")
    page.write_text(f"{before}{BEGIN}\n\n{figures}\n\n{END}{after}", encoding="utf-8")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    add = parser.add_argument
    add("runs", nargs="+", type=flags.results, metavar="FILE", help="of python -m benchmarks")
    add(
        "--peer",
        action="append",
        default=[],
        type=flags.results,
        metavar="FILE",
        help="of python -m benchmarks.load; may be repeated",
    )
    add("--page", type=Path, help="rewrite this page's figures, and the chart beside it")
    args = parser.parse_args()
    try:
        if args.page:
            write_page(args.page, merged(args.runs), args.peer)
        else:
            print(report(merged(args.runs), args.peer))
    except (CannotMeasure, OSError) as error:
        print(error, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
