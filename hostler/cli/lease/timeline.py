"""Leases against time: a row for each, made of stretches."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from hostler.cli import Json
from hostler.cli.lease.display import seconds_of, spell_moment, state_of
from hostler.cli.output import Terminal, padded
from hostler.model.text.times import iso_time, spell_duration
from hostler.runtime.text import one_line

_SHORTEST_SPAN, _OPEN_SPAN = 60, 3600
_WIDEST_NAME, _NARROWEST_PLOT = 24, 20
_MARKS = {
    "running": ("█", "#", "green"),
    "booked": ("▓", "=", "blue"),
    "expected": ("░", "~", "yellow"),
    "waiting": ("·", ".", "dim"),
}


class Stretch(NamedTuple):
    kind: str  # a key of _MARKS
    start: float
    end: float | None  # None if there is none in sight


class Chart(NamedTuple):
    start: float
    end: float
    now: float
    rows: list[tuple[Json, list[Stretch]]]


def chart(leases: Sequence[Json], now: float, span: float | None, *, with_past: bool) -> Chart:
    rows = [(lease, _stretches(lease, now)) for lease in leases]
    stretches = [each for _, row in rows for each in row]
    start = min([now, *(each.start for each in stretches)]) if with_past else now
    if span is not None:
        return Chart(start, now + span, now, rows)
    end = max([now, *(each.end or each.start for each in stretches)])
    if any(each.end is None for each in stretches):
        end += math.ceil((end - start) / 10) or _OPEN_SPAN  # to show that it goes on
    return Chart(start, max(end, start + _SHORTEST_SPAN), now, rows)


def as_json(chart: Chart) -> Json:
    def stretch(kind: str, start: float, end: float | None) -> Json:
        return {
            "kind": kind,
            "start": iso_time(start),
            "end": None if end is None else iso_time(end),
        }

    leases = [
        {key: lease[key] for key in ("id", "name", "project_id", "state", "count")}
        | {"stretches": [stretch(*each) for each in row]}
        for lease, row in chart.rows
    ]
    times = {"start": chart.start, "end": chart.end, "now": chart.now}
    return {key: iso_time(seconds) for key, seconds in times.items()} | {"leases": leases}


def draw(terminal: Terminal, chart: Chart) -> None:
    if not chart.rows:
        terminal.print("There are no leases.")
        return
    names = [one_line(lease["name"]) for lease, _ in chart.rows]
    name_width = min(_WIDEST_NAME, max(map(cell_len, ["Name", *names])))
    titles = f"{'Name':{name_width}}  {'State':9}  {'VMs':>4}  "
    width = max(_NARROWEST_PLOT, terminal.width - len(titles) - 1)
    terminal.show(titles + _axis(chart, width), style="bold")
    for name, (lease, row) in zip(names, chart.rows, strict=True):
        state = state_of(lease)
        line = Text(f"{set_cell_size(name, name_width)}  ")
        line.append(padded(state.plain, 9), state.style).append(f"  {lease['count']:4}  ")
        line.append(_bar(terminal, chart, row, width)).rstrip()
        terminal.print(line, soft_wrap=True)
    key = Text()
    for kind, (fancy, plain, colour) in _MARKS.items():
        key.append(terminal.symbol(fancy, plain), colour).append(f" {kind}  ")
    terminal.print(key.append("> goes on"))
    span = spell_duration(chart.end - chart.start)
    terminal.print(f"It spans {span} from {spell_moment(chart.start)} UTC.", style="dim")


def _stretches(lease: Json, now: float) -> list[Stretch]:
    def moment(field: str) -> float | None:
        return seconds_of(lease[field]) if lease[field] else None

    submitted, started = seconds_of(lease["created_at"]), moment("started_at")
    if closed := moment("closed_at"):
        run = Stretch("running", started, closed) if started else None
    elif started and lease["state"] in ("running", "vacating"):
        run = Stretch("running", started, moment("preempted_at") or moment("ends_at"))
    elif start := moment("start" if lease["state"] == "reserved" else "expected_start"):
        booked = (lease["firm"] or lease["state"] == "reserved") and not lease["at_risk"]
        run = Stretch("booked" if booked else "expected", max(start, now), moment("expected_end"))
    else:
        run = None
    if run is None:
        return [Stretch("waiting", submitted, closed)]
    return [Stretch("waiting", submitted, run.start), run] if submitted < run.start else [run]


def _bar(terminal: Terminal, chart: Chart, row: Sequence[Stretch], width: int) -> Text:
    """However short a run is, it gets a column."""
    per_second = width / (chart.end - chart.start)
    # Backwards, so that a run takes its column from the wait before it.
    cells: list[tuple[str, int, int]] = []
    limit = width
    for kind, start, end in reversed(row):
        if start >= chart.end or (end is not None and end < chart.start):
            continue
        first = min(width - 1, max(0, int((start - chart.start) * per_second)))
        last = width if end is None else int((end - chart.start) * per_second)
        cells.append((kind, first, min(limit, max(last, first + 1))))
        limit = first
    bar, drawn = Text(), 0
    for kind, first, last in reversed(cells):
        fancy, plain, colour = _MARKS[kind]
        bar.append(" " * (first - drawn)).append(
            terminal.symbol(fancy, plain) * (last - first), colour
        )
        drawn = last
    if row[-1].end is None or row[-1].end > chart.end:
        bar.append(" " * (width - drawn) + ">")
    return bar


def _axis(chart: Chart, width: int) -> str:
    """Each label gives the time of the column that its tick is in."""
    span = chart.end - chart.start
    axis = ""
    while True:
        label = "|" + spell_moment(chart.start + span * len(axis) / width, chart.now)
        if axis and len(axis) + len(label) > width:
            return axis.rstrip()
        axis += label + "   "
