"""`hostler drain`: disable a host and move every server off it."""

import argparse

from hostler.cli import plans


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("host", metavar="HOST")
    disks = parser.add_mutually_exclusive_group()
    disks.add_argument(
        "--keep-disks",
        action="store_true",
        help="on a forced-down host, leave the servers that have local disks (the default)",
    )
    disks.add_argument(
        "--lose-disks",
        action="store_true",
        help="evacuate those servers too: they get fresh disks, and all their data is lost",
    )
    plans.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    disks = {"keep_disks": args.keep_disks or None, "lose_disks": args.lose_disks or None}
    return plans.run(args, "drain", args.host.strip(), disks)
