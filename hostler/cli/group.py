"""`hostler group`: add a server to a server group, or take it out."""

import argparse
from functools import partial

from hostler.cli import Subcommands, lookup
from hostler.cli.client import Client, Refused
from hostler.runtime.text import print_error

_EXIT_REFUSED = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = Subcommands(parser)
    for name, method, summary in (
        ("add", "PUT", "add a server to a group, if the group's policy allows it where it is"),
        ("remove", "DELETE", "take a server out of a group"),
    ):
        action = actions.add(name, partial(_edit, method), summary)
        action.epilog = "Exit status: 0 if it was done, 1 if it was refused, 2 on an error."
        action.add_argument("group", metavar="GROUP", help="by name or id")
        action.add_argument("server", metavar="SERVER", help="by name or id")


def _edit(method: str, args: argparse.Namespace) -> int:
    with Client.from_environment() as client:
        group, server = lookup.group_id(client, args.group), lookup.server_id(client, args.server)
        try:
            client.compute(method, f"/os-server-groups/{group}/members/{server}")
        except Refused as refusal:
            if refusal.status != 409:
                raise
            print_error("hostler", Exception(refusal.reason))
            return _EXIT_REFUSED
    return 0
