"""An answer that one thread awaits from another."""

import threading
from typing import Any


class Promise:
    """Like a Future with one waiter, at a fraction of its cost on green threads."""

    __slots__ = ("_fate", "_kept", "answer")
    answer: Any  # once `wait` has said so

    def __init__(self) -> None:
        self._fate: dict[str, bool] = {}  # `setdefault` is atomic, so the first to decide wins
        self._kept = threading.Lock()
        self._kept.acquire()

    def begin(self) -> bool:
        """False if it was cancelled. Otherwise it no longer can be."""
        return self._fate.setdefault("begun", True)

    def cancel(self) -> bool:
        """False if the work has begun."""
        return not self._fate.setdefault("begun", False)

    def keep(self, answer: Any) -> None:
        self.answer = answer
        self._kept.release()

    def wait(self, seconds: float) -> bool:
        """Whether the answer has come. It says so only once."""
        return self._kept.acquire(timeout=seconds)
