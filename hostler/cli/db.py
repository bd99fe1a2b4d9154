"""`hostler db`: looking after the ledger's database."""

import argparse
from pathlib import Path

from hostler.cli import backups
from hostler.cli.controller import add_config_arguments, conductor_conf
from hostler.ledger.migrations import migrate
from hostler.runtime.users import become_owner_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)
    summary = "create the ledger's tables, or migrate them to this release"
    sync = actions.add_parser("sync", help=summary, description=summary, allow_abbrev=False)
    add_config_arguments(sync)
    sync.set_defaults(action=_sync)

    summary = "save the ledger to a file, while the cloud runs"
    backup = actions.add_parser("backup", help=summary, description=summary, allow_abbrev=False)
    backup.add_argument("file", type=Path, metavar="FILE", help="an older backup of it is replaced")
    add_config_arguments(backup)
    backup.set_defaults(action=backups.back_up)

    summary = "fill the ledger from a backup, with conductors and schedulers stopped"
    restore = actions.add_parser("restore", help=summary, description=summary, allow_abbrev=False)
    restore.add_argument("file", type=Path, metavar="FILE", help="from `hostler db backup`")
    restore.add_argument(
        "--overwrite",
        action="store_true",
        help="replace a ledger that holds data, after saving it in [DEFAULT] state_path",
    )
    add_config_arguments(restore)
    restore.set_defaults(action=backups.restore)


def run(args: argparse.Namespace) -> int:
    args.action(args)
    return 0


def _sync(args: argparse.Namespace) -> None:
    conf = conductor_conf(args)
    become_owner_of(conf.state_path)
    schema = migrate.upgrade(conf.database.connection, conf.service_down_time, conf.report_interval)
    print(f"The ledger is at schema {schema}.")
