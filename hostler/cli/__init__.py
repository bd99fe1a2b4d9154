"""The `hostler` command. Each of its commands is a module."""

import argparse
from collections.abc import Callable
from typing import Any

Json = dict[str, Any]  # an object, as the API gives it
Run = Callable[[argparse.Namespace], int | None]  # gives the exit status, if that is not 0


class Subcommands:
    def __init__(self, parser: argparse.ArgumentParser, noun: str = "action") -> None:
        self._all = parser.add_subparsers(title=f"{noun}s", metavar=noun.upper(), required=True)

    def add(self, name: str, run: Run | None, summary: str) -> argparse.ArgumentParser:
        """`run` is None for one that has subcommands of its own."""
        parser = self._all.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        parser.set_defaults(run=run)
        return parser
