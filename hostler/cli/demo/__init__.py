"""`hostler demo`: races real requests through a throwaway cloud."""

import argparse
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from rich.text import Text

from hostler.cli import audit
from hostler.cli.client import Client
from hostler.cli.demo import display, scenarios
from hostler.cli.demo.stage import Stage
from hostler.cli.local.client_files import Account
from hostler.cli.local.cloud import LocalCloud
from hostler.cli.local.settings import Request
from hostler.cli.local.state import explained_os_errors
from hostler.cli.login import Login
from hostler.cli.output import Terminal
from hostler.cli.signals import ignore_stop_signals, interrupt_on_stop_signals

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
            with display.working(terminal, "Waiting for the simulated hosts"):
                cloud = _start_cloud(held)
            terminal.print(f"{len(cloud.host_names)} simulated hosts are up at {cloud.url}.")
            admin = held.enter_context(_client(cloud, cloud.admin))
            member = held.enter_context(_client(cloud, cloud.demo))
            all_held = _play(terminal, held.enter_context(Stage(admin, member)))
            display.heading(terminal, "The audit", "It recomputes every promise from raw rows.")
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


def _start_cloud(held: ExitStack) -> LocalCloud:
    with explained_os_errors():
        folder = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="hostler-demo-")))
        fleet = folder / "fleet.ini"
        fleet.write_text(scenarios.fleet_file())
    request = Request(
        port=0, fleet=fleet, schedulers=SCHEDULERS, conductors=CONDUCTORS, agents=AGENTS
    )
    return held.enter_context(LocalCloud(folder, request))


def _client(cloud: LocalCloud, account: Account) -> Client:
    login = Login(
        auth_url=f"{cloud.url}/identity/v3",
        username=account.user,
        password=account.password,
        project_name=account.project,
    )
    return Client(login)


def _play(terminal: Terminal, stage: Stage) -> bool:
    all_held = True
    for number, scenario in enumerate(scenarios.SCENARIOS, 1):
        display.heading(terminal, f"{number}. {scenario.title}", scenario.story)
        with display.working(terminal, "Booting servers"):
            for trial in scenario.play(stage):
                display.trial(terminal, trial)
                all_held &= trial.held
    return all_held
