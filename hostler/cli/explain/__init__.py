"""`hostler explain`: what a server waits for and why it is where it is, or a dry run."""

import argparse
from typing import Any

from hostler.cli.client import Client
from hostler.cli.explain import display, names
from hostler.cli.output import Terminal, add_json_argument, print_json
from hostler.model.errors import ConfigError

_DRY_RUN_FLAGS = ("count", "group", "image", "availability_zone")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exit status: 0 if it explained, even a refusal; 2 if it could not."
    subject = parser.add_mutually_exclusive_group(required=True)
    subject.add_argument(
        "server", nargs="?", metavar="SERVER", help="by name or id; for an admin, of any project"
    )
    subject.add_argument(
        "--flavor", metavar="F", help="a dry run with this flavor, by name or id; claims nothing"
    )
    dry_run = parser.add_argument_group("with --flavor")
    dry_run.add_argument("--count", type=int, metavar="N", help="servers to create (default 1)")
    dry_run.add_argument("--group", metavar="G", help="their server group, by name or id")
    dry_run.add_argument("--image", metavar="I", help="their image, by name or id")
    dry_run.add_argument("--availability-zone", metavar="Z", help="their zone")
    add_json_argument(parser)


def run(args: argparse.Namespace) -> int:
    for name in _DRY_RUN_FLAGS:
        if args.flavor is None and getattr(args, name) is not None:
            raise ConfigError(f"--{name.replace('_', '-')} goes with --flavor, not with a server")
    with Client.from_environment() as client:
        if args.flavor is None:
            answer = client.compute("GET", f"/hostler/explain/{names.server(client, args.server)}")
        else:
            answer = client.compute("POST", "/hostler/explain", _dry_run(client, args))
    if args.json:
        print_json(answer)
    elif args.flavor is None:
        display.show_decision(Terminal(), answer)
    else:
        display.show_forecast(Terminal(), answer)
    return 0


def _dry_run(client: Client, args: argparse.Namespace) -> dict[str, Any]:
    body = {
        "flavor_id": names.flavor(client, args.flavor),
        "count": args.count,
        "group_id": None if args.group is None else names.group(client, args.group),
        "image_id": None if args.image is None else names.image(client, args.image),
        "availability_zone": args.availability_zone,
    }
    return {field: value for field, value in body.items() if value is not None}
