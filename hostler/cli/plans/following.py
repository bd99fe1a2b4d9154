"""Starting a plan, or attaching to the open one, and following it to its end."""

import argparse
import sys
import time
from collections.abc import Iterator
from typing import Any

from hostler.cli.client import Client, Refused
from hostler.cli.output import Terminal, add_json_argument, print_json
from hostler.cli.plans import display
from hostler.cli.plans.display import Plan
from hostler.model.errors import Invalid, NotFound, Unavailable

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0
_OUTAGE_SECONDS = 120.0
_GOES_ON = "The {0} goes on. Run the same command to follow it, or use --cancel to stop it."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument("--dry-run", action="store_true", help="show the plan, and change nothing")
    modes.add_argument("--cancel", action="store_true", help="begin no more of its moves")
    add_json_argument(parser)


def run(args: argparse.Namespace, command: str, host: str | None, options: dict[str, Any]) -> int:
    body = {name: value for name, value in options.items() if value is not None}
    if args.cancel and body:
        raise Invalid("--cancel takes no other option but --json")
    terminal = Terminal()
    warned: list[str] = []
    with Client.from_environment() as client:
        if args.cancel:
            plan = _cancel(client, command, host)
        else:
            body |= {"dry_run": args.dry_run} | ({} if host is None else {"host": host})
            plan = client.compute("POST", f"/hostler/{command}", body)["plan"]
            if not args.json:
                display.show_intent(terminal, plan)
                warned = plan["warnings"]
            plan = _follow(client, None if args.json else terminal, plan, command)
    if args.json:
        print_json({"plan": plan})
    elif not args.dry_run:
        display.show_warnings(terminal, [each for each in plan["warnings"] if each not in warned])
        display.show_outcome(terminal, plan)
    if args.dry_run:
        stuck = any(not each["passing"] for each in plan["stuck"])
        return int(stuck or any(each["broken"] for each in plan["bookings"]))
    return 0 if args.cancel or plan["state"] == "done" else 1


def _cancel(client: Client, command: str, host: str | None) -> Plan:
    for plan in client.compute("GET", "/hostler/plans")["plans"]:
        if plan["host"] == host:
            client.compute("DELETE", f"/hostler/plans/{plan['id']}")
            return _fetch(client, plan)
    raise NotFound(f"no {command}{'' if host is None else f' of {host}'} is running")


def _follow(client: Client, terminal: Terminal | None, plan: Plan, command: str) -> Plan:
    try:
        updates = _updates(client, plan)
        return display.show_progress(terminal, plan, updates) if terminal else [plan, *updates][-1]
    except (KeyboardInterrupt, Unavailable):
        print(_GOES_ON.format(command), file=sys.stderr)
        raise


def _updates(client: Client, plan: Plan) -> Iterator[Plan]:
    """Each change. It outlasts the restart of a conductor, and the end of its token."""
    pause, heard_at, logged_in = _FIRST_PAUSE, time.monotonic(), True
    while plan["state"] == "running":
        time.sleep(pause)
        pause = min(_LONGEST_PAUSE, pause * 1.3)
        try:
            if not logged_in:
                client.log_in()
                logged_in = True
            latest = _fetch(client, plan)
        except (Refused, Unavailable) as error:
            status = error.status if isinstance(error, Refused) else 503
            if status == 401 and logged_in:
                logged_in = False
            elif status < 500:
                raise
            if time.monotonic() - heard_at > _OUTAGE_SECONDS:
                raise Unavailable(str(error)) from None
            continue
        heard_at = time.monotonic()
        if latest != plan:
            plan = latest
            yield plan


def _fetch(client: Client, plan: Plan) -> Plan:
    latest: Plan = client.compute("GET", f"/hostler/plans/{plan['id']}")["plan"]
    return latest
