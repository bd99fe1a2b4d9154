"""`hostler audit`: whether the invariants hold, and mending them."""

import argparse

from hostler.cli import Json
from hostler.cli.client import Client
from hostler.cli.output import Terminal, add_json_argument, counted, print_json

_MOST_SERVERS_SHOWN = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exit status: 0 if all is well, 1 with violations, 2 if it could not check."
    parser.add_argument(
        "--repair",
        action="store_true",
        help="first mend in the ledger what is safe to mend; no guest is touched",
    )
    add_json_argument(parser)


def run(args: argparse.Namespace) -> int:
    with Client.from_environment() as client:
        if args.repair:
            report = _repair(client, None if args.json else Terminal())
        else:
            report = client.compute("GET", "/hostler/audit")
    if args.json:
        print_json(report)
    else:
        show(Terminal(), report)
    return 0 if report["clean"] else 1


def _repair(client: Client, terminal: Terminal | None) -> Json:
    """A long repair takes several requests."""
    steps = []
    while True:
        report: Json = client.compute("POST", "/hostler/repair")
        steps += report["steps"]
        if terminal:
            for step in report["steps"]:
                terminal.show((step["action"], "bold green"), ": ", step["message"])
        if report["finished"]:
            return report | {"steps": steps}


def show(terminal: Terminal, report: Json) -> None:
    for violation in report["violations"]:
        terminal.show((violation["code"], "bold red"), ": ", _sentences(violation))
        if "advice" in violation:
            terminal.show(f"  Not mended. {violation['advice']}")
    for warning in report["warnings"]:
        terminal.show(("warning", "yellow"), ": ", warning)
    checked = ", ".join(
        counted(number, kind.removesuffix("s")) for kind, number in report["checked"].items()
    )
    if report["clean"] and report["warnings"]:
        verdict = (
            f"No violation, but {counted(len(report['warnings']), 'warning')}.",
            "bold yellow",
        )
    elif report["clean"]:
        verdict = ("The audit is clean.", "bold green")
    else:
        verdict = (f"{counted(len(report['violations']), 'violation')}.", "bold red")
    terminal.show(verdict, f" Checked {checked}.")


def _sentences(violation: Json) -> str:
    message: str = violation["message"]
    if unnamed := [server for server in violation["servers"] if server not in message]:
        message += f" Servers: {', '.join(unnamed[:_MOST_SERVERS_SHOWN])}"
        more = len(unnamed) - _MOST_SERVERS_SHOWN
        message += f" and {more} more." if more > 0 else "."
    return message
