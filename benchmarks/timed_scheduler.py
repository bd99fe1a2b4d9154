"""A real scheduler that notes each time that it holds the ledger's write lock.

Its first argument is a file. Each hold adds a line: when it ended, and the seconds that it took.
"""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hostler.runtime import green
from scheduler.__main__ import main


def run(path: str) -> int:
    green.patch()

    from hostler.ledger.ledger import Ledger
    from hostler.ledger.session import Transaction

    untimed = Ledger.transaction

    @contextmanager
    def timed(ledger: Ledger) -> Iterator[Transaction]:
        with untimed(ledger) as tx:
            began = time.monotonic()
            yield tx
        ended = time.monotonic()
        print(ended, ended - began, file=notes, flush=True)

    with Path(path).open("w") as notes:
        Ledger.transaction = timed  # type: ignore[method-assign, assignment]
        return main()


if __name__ == "__main__":
    sys.exit(run(sys.argv.pop(1)))
