"""Reading the text that people write, and replacing a file all at once."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import webencodings

from hostler.model.errors import ConfigError
from hostler.runtime.green import blocking

MAX_TEXT_BYTES = 16 * 1024 * 1024

_LINE_END = re.compile(r"\r\n?")


@contextmanager
def explained(failure: str, error: Callable[[str], Exception] = ConfigError) -> Iterator[None]:
    """An OSError in the block becomes an `error` that says `failure`, and the system's reason."""
    try:
        yield
    except OSError as problem:
        raise error(f"{failure}: {problem.strerror or problem}") from None


def read_text(
    path: Path, max_bytes: int = MAX_TEXT_BYTES, error: Callable[[str], Exception] = ConfigError
) -> str:
    """The file as `decode_text` gives it. Whatever goes wrong is an `error` that names the file."""
    with explained(f"cannot read {path}", error), path.open("rb") as file:
        data = file.read(max_bytes + 1)
    if len(data) > max_bytes:
        raise error(f"{path} is larger than the limit of {max_bytes // 2**20} MiB")
    return decode_text(data, lambda problem: error(f"{path}, {problem}"))


def decode_text(data: bytes, error: Callable[[str], Exception]) -> str:
    """UTF-8, or UTF-16 with its byte order mark. The mark is dropped, and lines end in LF."""
    try:
        text: str = webencodings.decode(data, "utf-8", errors="strict")[0]
    except UnicodeDecodeError as problem:
        # The NUL marks the place, for the check below.
        text = problem.object[: problem.start].decode(problem.encoding) + "\0"
    text = _LINE_END.sub("\n", text)
    if "\0" in text:  # a binary file, or UTF-16 without its mark
        line = text.count("\n", 0, text.index("\0")) + 1
        raise error(f"line {line}: not UTF-8; save the file as UTF-8")
    return text


@contextmanager
def replacing(path: Path, draft: Path | None = None, *, durable: bool = True) -> Iterator[Path]:
    """Yield a free name to make a file under. It takes the place of `path` unless the block fails.

    The name is hidden and random. A lone writer may pass its own as `draft`, so that the next
    attempt removes what a crash has left. A durable file is on the disk when the block is left.
    """
    if draft is None:
        draft = path.with_name(f".{path.name}.{os.urandom(8).hex()}")
    else:
        remove(draft)
    try:
        yield draft
        if durable:
            sync(draft)
            blocking(os.replace, draft, path)
            sync(path.parent)
        else:
            draft.replace(path)
    finally:
        remove(draft)  # a rename onto another link of the same file leaves both


def write_private(
    path: Path, content: str | bytes, draft: Path | None = None, *, durable: bool = True
) -> None:
    """Replace a file all at once with one that only its owner can read."""
    with replacing(path, draft, durable=durable) as draft, append_private(draft) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def append_private(path: Path) -> BinaryIO:
    """Open a file at its end. If it is new, only its owner can read it."""
    return open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600))


def sync(*paths: Path) -> None:
    """Put these files, or these folders' entries, on the disk."""
    for path in paths:
        # A native thread that opened or closed it would keep an event loop of its own.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            blocking(os.fsync, descriptor)
        finally:
            os.close(descriptor)


def remove(path: Path) -> None:
    """Remove a file if it is there. Freeing a large one's blocks can take seconds."""
    if os.path.lexists(path):
        blocking(lambda: path.unlink(missing_ok=True))
