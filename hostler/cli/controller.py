"""What the commands that work on a conductor's database and files have in common."""

import argparse
import json
import os
import shlex
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from oslo_config.cfg import ConfigOpts

from hostler.cli import Subcommands
from hostler.conf.loading import add_source_arguments, config_files, load_files, require_options
from hostler.runtime.text import one_line
from hostler.runtime.users import own_name

Action = Callable[[ConfigOpts, argparse.Namespace], int | None]

FILE_NAME = "commands.log"


def set_action(parser: argparse.ArgumentParser, action: Action, needs_ledger: bool = True) -> None:
    """The action gets the conductor's configuration, and is logged."""

    def run(args: argparse.Namespace) -> int | None:
        paths = config_files("conductor", args.sources)
        conf = load_files("conductor", paths, complete=False)
        with logged(conf, args.argv):
            if needs_ledger:
                require_options("conductor", conf, paths)
            return action(conf, args)

    add_source_arguments(parser, "hostler-conductor.conf")
    parser.set_defaults(run=run)


def add_action(
    actions: Subcommands, name: str, action: Action, summary: str, needs_ledger: bool = True
) -> argparse.ArgumentParser:
    set_action(parser := actions.add(name, None, summary), action, needs_ledger)
    return parser


@contextmanager
def logged(conf: ConfigOpts, arguments: Sequence[str]) -> Iterator[None]:
    """Record a command that bypasses the API and its log. None takes a secret as an argument."""
    # Both now, since the command may go on as the service's user.
    who = _who()
    descriptor = _open(Path(conf.log_dir or conf.state_path, FILE_NAME))
    result = "done"
    try:
        yield
    except BaseException as error:
        result = "failed" if isinstance(error, Exception) else "interrupted"
        raise
    finally:
        command = json.dumps(shlex.join(["hostler", *arguments]), ensure_ascii=False)
        stamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        line = one_line(f"{stamp} {who} command={command} result={result}")
        if not _append(descriptor, line) and result == "done":
            print(f"Not written to {FILE_NAME}: {line}", file=sys.stderr)


def _who() -> str:
    login = os.environ.get("SUDO_USER", "")
    with suppress(OSError):
        login = login or os.getlogin()
    address = os.environ.get("SSH_CONNECTION", "").partition(" ")[0]
    who = {"user": own_name(), "login": login or "-", "address": address or "local"}
    return " ".join(f"{name}={shlex.quote(value)}" for name, value in who.items())


def _open(path: Path) -> int | None:
    # Root may be writing in a folder that the service's user controls, so it follows no link.
    flags = os.O_WRONLY | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK
    try:
        with suppress(FileNotFoundError):
            return os.open(path, flags)
        descriptor = os.open(path, flags | os.O_CREAT | os.O_EXCL, 0o600)
    except OSError:
        return None
    with suppress(OSError):
        owner = path.parent.stat()
        os.fchown(descriptor, owner.st_uid, owner.st_gid)
    return descriptor


def _append(descriptor: int | None, line: str) -> bool:
    if descriptor is None:
        return False
    try:
        os.write(descriptor, f"{line}\n".encode())
    except OSError:
        return False
    finally:
        os.close(descriptor)
    return True
