"""Turn the JSON of runs into tables and a chart, with ratios against the best of a peer's runs."""

import argparse
import re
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

_BAR = re.compile(r"(?<!\\)\|")
_TABLE = re.compile(r"(?:^\|.*\n)+", re.MULTILINE)
_MACHINE = re.compile(r"^Measured on .*", re.MULTILINE)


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


def report(ours: Results, peers: Sequence[Results]) -> str:
    parts = [_machine_line(ours)]
    if ours.quick:
        parts.append("**This run was `--quick`, so its figures mean nothing.**")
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


def _machine_line(run: Results) -> str:
    machine = run.machine
    return (
        f"Measured on {machine.cores} cores of {machine.processor} with {machine.memory_gib:g} GiB,"
        f" {machine.system}, Python {machine.python} and SQLite {machine.sqlite}."
        f" Passes for each median: {run.repeat}."
    )


def write_page(page: Path, ours: Results, peers: Sequence[Results]) -> None:
    """The page chooses its figures, by the names of its tables' rows and columns."""
    if ours.quick:
        raise CannotMeasure("the figures of a --quick run mean nothing")
    cells = _cells(ours, peers)
    text = _TABLE.sub(lambda table: _refreshed(table[0], cells), page.read_text(encoding="utf-8"))
    page.write_text(_MACHINE.sub(lambda _: _machine_line(ours), text), encoding="utf-8")
    if peers:
        page.with_suffix(".svg").write_text(chart(ours, peers), encoding="utf-8")


def _cells(ours: Results, peers: Sequence[Results]) -> dict[str, str]:
    """The text of each cell that the runs can fill, under "row: column" in lower case."""
    cells = {}
    for figures in ours.figures.values():
        for figure in figures:
            for name in (figure.name, f"{figure.name}: median", f"{figure.name}: {ours.label}"):
                cells[name.lower()] = amount(figure)
    for outcome in compare(ours, peers):
        row = outcome.ours.name.lower()
        cells[f"{row}: the peer's best"] = f"{amount(outcome.theirs)} ({outcome.peer})"
        cells[f"{row}: times better"] = number(outcome.times_better)
    return cells


def _refreshed(table: str, cells: dict[str, str]) -> str:
    rows = [[cell.strip() for cell in _BAR.split(line[1:-1])] for line in table.splitlines()]
    for row in rows[2:]:
        for column, heading in enumerate(rows[0][1:], start=1):
            name = f"{row[0]}: {heading}".replace("`", "").lower()
            row[column] = cells.get(name, row[column])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows).replace("  |", " |")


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
