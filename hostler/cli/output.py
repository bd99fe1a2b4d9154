"""What the commands share in showing their results."""

import argparse
import json
from typing import Any

from rich.console import Console


class Terminal(Console):
    """Standard output. Text is never read as markup, since much of it comes from users."""

    def __init__(self) -> None:
        super().__init__(markup=False, emoji=False, highlight=False)

    def symbol(self, fancy: str, plain: str) -> str:
        return plain if self.options.ascii_only else fancy

    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit with 1, which is a failed audit


def add_json_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
