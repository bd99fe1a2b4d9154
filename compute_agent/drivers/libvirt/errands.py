"""Work that blocks for as long as a guest takes to move."""

import math
import time
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import libvirt

from compute_agent.drivers.base import DriverError
from hostler.runtime.green import start_natively

T = TypeVar("T")

POLL_SECONDS = 0.05


class Patience:
    """When something is to be given up. Any thread may ask."""

    def __init__(
        self, seconds: float | None, if_late: str, aborted: Callable[[], bool] = lambda: False
    ) -> None:
        self._seconds, self._if_late, self._aborted = seconds or math.inf, if_late, aborted
        self._began = time.monotonic()

    def count(self, spent: float) -> None:
        """Time that the move took under an earlier agent."""
        self._began -= spent

    def why_stop(self) -> str | None:
        if self._aborted():
            return "The move was aborted."
        return self._if_late if time.monotonic() - self._began > self._seconds else None

    def check(self) -> None:
        if reason := self.why_stop():
            raise DriverError(reason)


class Errand(Generic[T]):
    """A call in a native thread of its own, under the same limits as for `blocking`.

    In that one's pool, a few moves would hold up every other call of the agent.
    """

    def __init__(self, function: Callable[..., T], *arguments: Any) -> None:
        self.done = False
        self.error: Exception | None = None
        start_natively(lambda: self._run(function, arguments))

    def result(self, check: Callable[[], None] = lambda: None) -> T:
        """If `check` raises, the call is left to end by itself: another host may never answer."""
        while not self.done:
            check()
            time.sleep(POLL_SECONDS)
        if self.error:
            raise self.error
        return self._value

    def _run(self, function: Callable[..., T], arguments: tuple[Any, ...]) -> None:
        try:
            self._value = function(*arguments)
        except libvirt.libvirtError as error:
            self.error = DriverError(f"libvirt: {error}")
        except Exception as error:
            self.error = error
        finally:
            self.done = True
