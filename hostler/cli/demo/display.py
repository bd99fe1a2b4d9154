"""Draws the demo's results."""

import math
from contextlib import AbstractContextManager

from rich.padding import Padding
from rich.text import Text

from hostler.cli.demo.scenarios import Trial
from hostler.cli.demo.stage import Zone, per_host
from hostler.cli.output import Terminal
from hostler.runtime.text import one_line

_TITLE_WIDTH = 42
_MOST_HOSTS_IN_FULL = 4
_INDENT = 4


def working(terminal: Terminal, what: str) -> AbstractContextManager[object]:
    return terminal.status(Text(what, "dim"), spinner=terminal.symbol("dots", "line"))


def heading(terminal: Terminal, title: str, story: str) -> None:
    terminal.print(f"\n{title}", style="bold")
    terminal.print(story, style="dim")


def trial(terminal: Terminal, trial: Trial) -> None:
    if trial.held:
        mark = (terminal.symbol("✓", "+"), "bold green")
    else:
        mark = (terminal.symbol("✗", "x") + " FAILED", "bold red")
    terminal.print(Text.assemble("  ", mark, f" {trial.title:{_TITLE_WIDTH}} {trial.result}"))
    for reason in sorted({each.fault for each in trial.landings if each.fault}):
        quoted = Text(f'"{one_line(reason)}"', "yellow")
        terminal.print(Padding(quoted, (0, 0, 0, _INDENT), expand=False))
    if trial.zone and trial.zone.size > _MOST_HOSTS_IN_FULL:
        terminal.print(_strip(terminal, trial, trial.zone))
    elif trial.zone:
        for host in trial.zone.hosts:
            terminal.print(_slots(terminal, trial, host, trial.zone.room))


def _strip(terminal: Terminal, trial: Trial, zone: Zone) -> Text:
    """A mark for each host, scaled to the busiest."""
    marks = terminal.symbol("▂▃▄▅▆▇", "oO")
    loads = per_host(trial.landings)
    most = max(loads.values(), default=0)
    strip = Text(" " * _INDENT)
    for host in zone.hosts:
        if loads[host]:
            strip.append(marks[math.ceil(len(marks) * loads[host] / most) - 1], "cyan")
        else:
            strip.append(terminal.symbol("·", "."), "dim")
    return strip.append(f"  up to {most} on a host", "dim")


def _slots(terminal: Terminal, trial: Trial, host: str, room: int) -> Text:
    """A mark for each server that would fit. Each project has a shape and a colour."""
    here = [each for each in trial.landings if each.host == host]
    second = sum(each.by_member for each in here)
    return Text.assemble(
        f"{' ' * _INDENT}{host}  ",
        (terminal.symbol("■ ", "a ") * (len(here) - second), "cyan"),
        (terminal.symbol("● ", "b ") * second, "magenta"),
        (terminal.symbol("· ", ". ") * (room - len(here)), "dim"),
    )
