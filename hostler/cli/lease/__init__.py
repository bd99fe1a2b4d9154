"""`hostler lease`: servers that run now, wait in line, or are reserved ahead."""

import argparse
import sys
import time
from pathlib import Path

from hostler.cli import Subcommands, lookup
from hostler.cli.client import Client
from hostler.cli.lease import display, timeline
from hostler.cli.output import Terminal, add_json_argument, print_json
from hostler.model.errors import ConfigError, Invalid
from hostler.model.leases import read_duration
from hostler.runtime.text import one_line

_EXIT_REFUSED = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    action = Subcommands(parser).add
    submit = action("submit", _submit, "ask for the servers that an OpenNebula template describes")
    submit.epilog = "Exit status: 0 if it was accepted, 1 if it was refused, 2 on an error."
    submit.add_argument("file", metavar="FILE", help="the template, or - for standard input")
    submit.add_argument(
        "--count", type=int, default=1, metavar="N", help="servers, all or none (default 1)"
    )
    submit.add_argument(
        "--image", metavar="I", help="by name or id; for a DISK with a number, a path or no image"
    )
    submit.add_argument(
        "--network",
        action="append",
        default=[],
        metavar="N",
        help="by name or id; for NICs with a number or no network. Repeat it to give each its own",
    )
    listing = action("list", _list, "list leases, with their places in line and expected starts")
    show = action("show", _show, "show a lease, and what it waits for")
    cancel = action("cancel", _cancel, "end a lease, and delete its servers")
    drawing = action("timeline", _timeline, "draw leases against time")
    drawing.add_argument(
        "--span", metavar="HH:MM:SS", help="how far to look ahead (default: to the last known time)"
    )
    for each in (submit, listing, show, cancel, drawing):
        add_json_argument(each)
    for each in (show, cancel):
        each.add_argument("lease", metavar="LEASE", help="by id, or by name in your project")
    for each in (listing, drawing):
        each.add_argument("--all", action="store_true", help="closed leases too")
        each.add_argument("--all-projects", action="store_true", help="every project's, for admins")


def _submit(args: argparse.Namespace) -> int:
    from hostler.cli.lease import submission  # only this action pays for the grammars

    if args.count < 1:
        raise ConfigError("--count must be at least 1")
    template = submission.read_template(args.file)
    name = "lease" if args.file == "-" else Path(args.file).stem.strip()
    with Client.from_environment() as client:
        request, warnings = submission.prepare(client, template, args.image, name, args.network)
        for warning in warnings:
            print(f"hostler: warning: {one_line(warning)}", file=sys.stderr)
        lease, reason = submission.submit(client, request | {"count": args.count})
    if reason is not None:
        print(f"hostler: the lease was refused: {one_line(reason)}", file=sys.stderr)
    if args.json:
        print_json({"lease": lease, "reason": reason, "warnings": warnings})
    elif lease:
        display.show_lease(Terminal(), lease)
    return 0 if lease else _EXIT_REFUSED


def _list(args: argparse.Namespace) -> None:
    with Client.from_environment() as client:
        leases = lookup.list_leases(client, closed=args.all, all_projects=args.all_projects)
    if args.json:
        print_json({"leases": leases})
    else:
        display.show_list(Terminal(), leases, time.time(), with_projects=args.all_projects)


def _show(args: argparse.Namespace) -> None:
    with Client.from_environment() as client:
        answer = client.compute("GET", lookup.lease_path(client, args.lease))
    if args.json:
        print_json(answer)
    else:
        display.show_lease(Terminal(), answer["lease"])


def _cancel(args: argparse.Namespace) -> None:
    with Client.from_environment() as client:
        path = lookup.lease_path(client, args.lease)
        client.compute("DELETE", path)
        answer = client.compute("GET", path)
    if args.json:
        print_json(answer)
    else:
        display.show_headline(Terminal(), answer["lease"])


def _timeline(args: argparse.Namespace) -> None:
    try:
        span = None if args.span is None else read_duration(args.span)
    except Invalid as error:
        raise ConfigError(f"--span: {error}") from None
    with Client.from_environment() as client:
        leases = lookup.list_leases(client, closed=args.all, all_projects=args.all_projects)
    chart = timeline.chart(leases, int(time.time()), span, with_past=args.all)
    if args.json:
        print_json(timeline.as_json(chart))
    else:
        timeline.draw(Terminal(), chart)
