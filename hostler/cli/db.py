"""`hostler db`: looking after the ledger's database."""

import argparse

from hostler.cli.controller import add_config_arguments, conductor_conf
from hostler.ledger import migrate
from hostler.ledger.version import SCHEMA_VERSION
from hostler.runtime.users import become_owner_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)
    summary = "create the ledger's tables, or migrate them to this release"
    sync = actions.add_parser("sync", help=summary, description=summary, allow_abbrev=False)
    add_config_arguments(sync)
    sync.set_defaults(action=_sync)


def run(args: argparse.Namespace) -> int:
    args.action(args)
    return 0


def _sync(args: argparse.Namespace) -> None:
    conf = conductor_conf(args)
    become_owner_of(conf.state_path)
    migrate.upgrade(conf.database.connection)
    print(f"The ledger is at schema {SCHEMA_VERSION}.")
