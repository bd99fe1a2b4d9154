"""The `hostler` command."""

import argparse
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from hostler.model.errors import HostlerError
from hostler.runtime.text import one_line

# Each is a module of hostler.cli with add_arguments(parser) and run(args) -> exit status.
COMMANDS = {
    "demo": "race real requests through a throwaway cloud",
    "up": "run a whole cloud on this machine",
    "down": "stop that cloud, and keep its data",
    "audit": "check that a cloud keeps its promises",
    "explain": "say why a server was placed or refused, or try a flavor",
    "fleet": "show each host's claims against its capacity",
    "drain": "disable a host and move every server off it",
    "rebalance": "mend broken groups, and spread or pack the fleet, in few moves",
    "lease": "run servers now, in turn or at a set time, from an OpenNebula template",
    "db": "create, migrate, back up or restore the ledger",
    "bootstrap": "make the keys and the first admin, or set an admin's password",
    "check": "try this machine's configuration, broker, database and hypervisor",
    "keys": "issue and revoke hosts' keys, and rotate the cloud's",
}

# The others go through the API, and conductors log them.
_LOGGED = ("db", "bootstrap", "keys")

EXIT_ERROR = 2  # 1 is for a command's own "no", such as a failed audit


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a user's name may not be ASCII
    try:
        status = _run(sys.argv[1:] if argv is None else argv)
        sys.stdout.flush()
    except HostlerError as error:
        print(f"hostler: {one_line(str(error))}", file=sys.stderr)
        return EXIT_ERROR
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # Python flushes once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    return status


def _run(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="hostler", description="Places virtual machines on KVM hosts.", allow_abbrev=False
    )
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        # Only the chosen command pays for its imports.
        if name in argv[:1]:
            module = importlib.import_module(f"hostler.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    args = parser.parse_args(argv)
    with _record(argv, args) if argv[0] in _LOGGED else nullcontext():
        return int(args.run(args))


def _record(argv: Sequence[str], args: argparse.Namespace) -> AbstractContextManager[None]:
    from hostler.cli.controller import logged
    from hostler.conf import loading
    from hostler.conf.schema import read_values

    values = read_values(loading.config_files("conductor", args.sources))
    return logged(loading.from_values(values, "conductor"), argv)


class _ShowVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(f"hostler {version('hostler')}")
        parser.exit()
