"""`hostler drain`: disable a host and move every server off it."""

import argparse

from hostler.cli.plans import following


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("host", metavar="HOST")
    parser.add_argument(
        "--keep-disks",
        action="store_true",
        help="on a forced-down host, leave the servers that an evacuation would give fresh disks",
    )
    following.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    return following.run(args, "drain", args.host.strip(), {"keep_disks": args.keep_disks or None})
