"""`hostler demo`: races real requests through a throwaway cloud."""

import argparse
import math
import tempfile
import time
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

from rich.padding import Padding
from rich.text import Text

from hostler.cli import audit
from hostler.cli.client import Client
from hostler.cli.demo import scenarios
from hostler.cli.demo.cloud import DemoCloud, Zone, per_host
from hostler.cli.demo.scenarios import Trial
from hostler.cli.local.cloud import LocalCloud
from hostler.cli.local.settings import UpOptions
from hostler.cli.local.state import explained_os_errors
from hostler.cli.local.supervisor import ignore_stop_signals, interrupt_on_stop_signals
from hostler.cli.output import Terminal
from hostler.runtime.text import one_line

_TITLE_WIDTH = 42
_MOST_HOSTS_IN_FULL = 4
_INDENT = 4

SCHEDULERS, CONDUCTORS, AGENTS = 3, 2, 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exit status: 0 if everything held, 1 if not. It leaves nothing behind."


def run(args: argparse.Namespace) -> int:
    terminal, started = Terminal(), time.monotonic()
    interrupt_on_stop_signals()
    with ExitStack() as held:
        try:
            terminal.print(
                f"Starting a throwaway cloud: {SCHEDULERS} schedulers, {CONDUCTORS} conductors "
                f"and {AGENTS} compute agents."
            )
            with _spinner(terminal, "Waiting for the simulated hosts"):
                cloud = _start_cloud(held)
            terminal.print(f"{len(cloud.host_names)} simulated hosts are up at {cloud.url}.")
            admin = held.enter_context(Client(**cloud.admin.auth(cloud.url)))
            member = held.enter_context(Client(**cloud.demo.auth(cloud.url)))
            all_held = _play(terminal, held.enter_context(DemoCloud(admin, member)))
            _heading(terminal, "The audit", "It recomputes every promise from raw rows.")
            report = admin.compute("GET", "/hostler/audit")
            audit.show(terminal, report)
        finally:
            ignore_stop_signals()
    success = all_held and report["clean"]
    verdict = ("Everything held.", "bold green") if success else ("Not all held.", "bold red")
    took = f" That took {time.monotonic() - started:.0f} s, and the cloud is gone."
    terminal.print(Text.assemble("\n", verdict, took))
    terminal.print("For one that stays: hostler up --hosts 50")
    return 0 if success else 1


def _spinner(terminal: Terminal, what: str) -> AbstractContextManager[object]:
    return terminal.status(Text(what, "dim"), spinner=terminal.symbol("dots", "line"))


def _heading(terminal: Terminal, title: str, story: str) -> None:
    terminal.print(f"\n{title}", style="bold")
    terminal.print(story, style="dim")


def _show_trial(terminal: Terminal, trial: Trial) -> None:
    if trial.held:
        mark = (terminal.symbol("✓", "+"), "bold green")
    else:
        mark = (terminal.symbol("✗", "x") + " FAILED", "bold red")
    terminal.print(Text.assemble("  ", mark, f" {trial.title:{_TITLE_WIDTH}} {trial.result}"))
    for reason in sorted({each.fault for each in trial.builds if each.fault}):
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
    loads = per_host(trial.builds)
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
    here = [each for each in trial.builds if each.host == host]
    second = sum(each.by_member for each in here)
    return Text.assemble(
        f"{' ' * _INDENT}{host}  ",
        (terminal.symbol("■ ", "a ") * (len(here) - second), "cyan"),
        (terminal.symbol("● ", "b ") * second, "magenta"),
        (terminal.symbol("· ", ". ") * (room - len(here)), "dim"),
    )


def _start_cloud(held: ExitStack) -> LocalCloud:
    with explained_os_errors():
        folder = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="hostler-demo-")))
        fleet = folder / "fleet.ini"
        fleet.write_text(scenarios.fleet_file())
    request = UpOptions(
        port=0, fleet=fleet, schedulers=SCHEDULERS, conductors=CONDUCTORS, agents=AGENTS
    )
    return held.enter_context(LocalCloud(folder, request))


def _play(terminal: Terminal, cloud: DemoCloud) -> bool:
    all_held = True
    for number, scenario in enumerate(scenarios.SCENARIOS, 1):
        _heading(terminal, f"{number}. {scenario.title}", scenario.story)
        with _spinner(terminal, "Booting servers"):
            for trial in scenario.play(cloud):
                _show_trial(terminal, trial)
                all_held &= trial.held
    return all_held
