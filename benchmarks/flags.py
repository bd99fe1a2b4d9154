"""Types of the flags that the commands share."""

import argparse
from pathlib import Path

import msgspec

from benchmarks.results import Results
from hostler.runtime.files import read_text


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1, not {text!r}")
    return int(text)


def output(text: str) -> Path:
    """Checked at the start, so that a long run is not lost at its end."""
    path = Path(text)
    if path.is_dir() or not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a file in a folder that exists")
    return path


def results(text: str) -> Results:
    try:
        return msgspec.json.decode(read_text(Path(text), error=ValueError), type=Results)
    except (ValueError, msgspec.DecodeError) as error:
        raise argparse.ArgumentTypeError(f"{text} is not the JSON of a run: {error}") from None
