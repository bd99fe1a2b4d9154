"""`hostler db backup` and `hostler db restore`."""

import argparse
import os
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

from hostler.cli.controller import conductor_conf
from hostler.cli.output import counted
from hostler.images.files import sync_folder
from hostler.ledger import backup, backup_file, migrate
from hostler.ledger.ledger import Ledger
from hostler.ledger.version import require_current
from hostler.model.errors import ConfigError, Conflict
from hostler.runtime.users import become_owner_of, own_name


def back_up(args: argparse.Namespace) -> None:
    conf = conductor_conf(args)
    become_owner_of(conf.state_path)
    with closing(Ledger(conf.database.connection)) as ledger:
        require_current(ledger)
        with _explained("write", args.file), _drafted(args.file) as file:
            rows = backup.save(ledger, file)
            backup.verify(file)
    print(f"Saved {counted(rows, 'row')} to {args.file}. It holds password hashes and user data.")
    print("A restore also needs these, which are not in it. Copy them now:")
    print(f"  the keys           {conf.identity.key_repository}")
    print(f"  the image files    {conf.images.store_path}")
    print("  the configuration files")


def restore(args: argparse.Namespace) -> None:
    conf = conductor_conf(args)
    with _explained("read", args.file):
        if args.file.exists() and not args.file.is_file():
            raise ConfigError(f"cannot read {args.file}: it is not a regular file")
        file = args.file.open("rb")  # while this process may still be root's
    with file:
        header = backup.verify(file)
        become_owner_of(conf.state_path)
        migrate.upgrade(conf.database.connection)
        with closing(Ledger(conf.database.connection)) as ledger:
            thawed = backup.restore(ledger, file, args.overwrite)
    taken_at = datetime.fromtimestamp(header.taken_at, UTC)
    print(
        f"Restored {counted(thawed.servers, 'server')} and {counted(thawed.hosts, 'host')}, "
        f"as of {taken_at:%Y-%m-%d %H:%M:%S} UTC."
    )
    for server_id, task in thawed.dropped:
        print(f"Server {server_id} was {task} then. That step will not be sent again.")
    print("Hosts take no new servers until you start the cloud and run `hostler audit --repair`.")


@contextmanager
def _drafted(path: Path) -> Iterator[BinaryIO]:
    """A private file that takes the path's place only when it is whole and durable."""
    if path.exists() and not _is_replaceable(path):
        raise Conflict(f"{path} exists and is not a backup; choose another name")
    descriptor, draft = tempfile.mkstemp(prefix=".hostler-backup-", dir=path.parent)
    try:
        with os.fdopen(descriptor, "w+b") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)
    sync_folder(path.parent)


def _is_replaceable(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return backup_file.begins_like_one(file)


@contextmanager
def _explained(verb: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigError(
            f"cannot {verb} {path} as the user {own_name()}: {error.strerror}"
        ) from None
