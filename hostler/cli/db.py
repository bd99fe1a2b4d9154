"""`hostler db`: looking after the ledger's database."""

import argparse
import itertools
from contextlib import AbstractContextManager, closing, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import BinaryIO

from oslo_config.cfg import ConfigOpts

from hostler.cli import Subcommands
from hostler.cli.controller import add_action
from hostler.cli.output import counted
from hostler.ledger.backup import controllers, dump
from hostler.ledger.backup.dump import Header
from hostler.ledger.backup.restore import Restored
from hostler.ledger.ledger import Ledger
from hostler.ledger.migrations import migrate, version
from hostler.model.errors import ConfigError, Conflict, Invalid
from hostler.runtime.files import explained, replacing, sync
from hostler.runtime.users import become_owner_of, own_name


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = partial(add_action, Subcommands(parser))
    add("sync", _sync, "create the ledger's tables, or migrate them to this release")
    backup = add("backup", _back_up, "save the ledger to a file, while the cloud runs")
    backup.add_argument("file", type=Path, metavar="FILE", help="an older backup of it is replaced")
    summary = "fill the ledger from a backup, with conductors and schedulers stopped"
    restore = add("restore", _restore, summary)
    restore.add_argument("file", type=Path, metavar="FILE", help="from `hostler db backup`")
    restore.add_argument(
        "--overwrite",
        action="store_true",
        help="replace a ledger that holds data, after saving it in [DEFAULT] state_path",
    )


def _sync(conf: ConfigOpts, args: argparse.Namespace) -> None:
    become_owner_of(conf.state_path)
    schema = migrate.upgrade(conf.database.connection, conf.service_down_time, conf.report_interval)
    print(f"The ledger is at schema {schema}.")


def _back_up(conf: ConfigOpts, args: argparse.Namespace) -> None:
    become_owner_of(conf.state_path)
    with closing(Ledger(conf.database.connection)) as ledger, _explained("write", args.file):
        rows, kept = _save(ledger, args.file)
    if kept:
        print(f"{args.file} was not of this ledger as it stands, so it is kept as {kept}.")
    print(f"Saved {counted(rows, 'row')} to {args.file}. It holds password hashes and user data.")
    print("A restore also needs these, which are not in it. Copy them now:")
    print(f"  the keys           {conf.identity.key_repository}")
    print(f"  the image files    {conf.images.store_path}")
    print("  the configuration files")


def _restore(conf: ConfigOpts, args: argparse.Namespace) -> None:
    with _explained("read", args.file):
        if args.file.exists() and not args.file.is_file():
            raise ConfigError(f"cannot read {args.file}: it is not a regular file")
        file = args.file.open("rb")  # while this process may still be root's
    with file:
        header = dump.verify(file)
        become_owner_of(conf.state_path)
        restored = _replace_ledger(conf, file, args.overwrite)
    taken_at = datetime.fromtimestamp(header.taken_at, UTC)
    print(
        f"Restored {counted(restored.servers, 'server')} and {counted(restored.hosts, 'host')}, "
        f"as of {taken_at:%Y-%m-%d %H:%M:%S} UTC."
    )
    for server_id, task in restored.dropped:
        print(f"Server {server_id} was {task} then. That step will not be sent again.")
    print("Hosts take no new servers until you start the cloud and run `hostler audit --repair`.")


def _replace_ledger(conf: ConfigOpts, file: BinaryIO, overwrite: bool) -> Restored:
    connection, down_time = conf.database.connection, conf.service_down_time
    with closing(Ledger(connection)) as ledger:
        label = ledger.database.label
        with ledger.read() as db:
            is_new, in_use = version.schema_of(db) is None, dump.is_in_use(db)
        # A service that outlived its database has left no sign in this one, but its connection.
        if is_new and controllers.has_other_clients(ledger.database):
            raise Conflict(
                f"Another program is connected to {label}. Stop every conductor and scheduler "
                "that is still running, and any other client. Nothing was changed."
            )
        since = controllers.require_stopped(ledger.database, conf.report_interval, down_time)
        if in_use and not overwrite:
            raise Conflict(f"{label} already holds a ledger; to replace it, add --overwrite")
        migrate.upgrade(connection, down_time, conf.report_interval)
        if in_use:
            copy = _unused_name(Path(conf.state_path, "before-restore"), ledger.clock())
            with _explained("save the present ledger to", copy):
                _save(ledger, copy)
            print(f"The ledger that is being replaced was saved to {copy}.")
        return dump.restore(
            ledger, file, lambda tx: controllers.require_silent_since(tx, since, down_time)
        )


def _save(ledger: Ledger, path: Path) -> tuple[int, Path | None]:
    """The file takes the path's place only when it is whole and durable.

    Returns the number of rows, and where the file that was there went, if it had to be kept.
    """
    if path.exists() and not _is_a_backup(path):
        raise Conflict(f"{path} exists and is not a backup; choose another name")
    with replacing(path) as draft:
        draft.touch(0o600, exist_ok=False)
        with draft.open("r+b") as file:
            rows = dump.save(ledger, file)
            header = dump.verify(file)
        sync(draft)  # before the former backup gives up its name
        kept = _set_aside(path, header) if path.exists() else None
    return rows, kept


def _set_aside(path: Path, new: Header) -> Path | None:
    """After a disaster, a nightly backup of an empty ledger must not replace the good one."""
    with path.open("rb") as file, suppress(Invalid):
        old, _ = dump.read_file(file)
        if old.began_at == new.began_at:
            return None
    return path.rename(_unused_name(path, path.stat().st_mtime))


def _unused_name(path: Path, at: float) -> Path:
    stem = f"{path.name.removesuffix('.backup')}-{datetime.fromtimestamp(at, UTC):%Y%m%dT%H%M%SZ}"
    names = (f"{stem}{f'-{n}' if n > 1 else ''}.backup" for n in itertools.count(1))
    return next(each for each in map(path.with_name, names) if not each.exists())


def _is_a_backup(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return dump.is_backup(file)


def _explained(verb: str, path: Path) -> AbstractContextManager[None]:
    return explained(f"cannot {verb} {path} as the user {own_name()}")
