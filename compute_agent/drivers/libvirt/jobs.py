"""Work that blocks, perhaps for as long as a guest takes to move, or for ever."""

import math
import time
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import libvirt

from compute_agent.drivers.base import DriverError
from hostler.runtime.green import start_natively

T = TypeVar("T")

POLL_SECONDS = 0.05
_FIRST_POLL_SECONDS = 0.0005


class Patience:
    """When something is to be given up. Any thread may ask."""

    def __init__(
        self, seconds: float | None, if_late: str, aborted: Callable[[], bool] = lambda: False
    ) -> None:
        self._seconds, self._if_late, self._aborted = seconds or math.inf, if_late, aborted
        self._began = time.monotonic()

    def renew(self) -> None:
        """The work has advanced, so its time counts afresh."""
        self._began = time.monotonic()

    def why_stop(self) -> str | None:
        if self._aborted():
            return "The move was aborted."
        return self._if_late if time.monotonic() - self._began > self._seconds else None

    def check(self) -> None:
        if reason := self.why_stop():
            raise DriverError(reason)


class Job(Generic[T]):
    """A call in a native thread of its own, under the same limits as for `blocking`.

    In that one's pool, a few moves would hold up every other call of the agent.
    """

    def __init__(self, function: Callable[..., T], *arguments: Any) -> None:
        self.done = False
        self.error: BaseException | None = None
        self._began = time.monotonic()
        start_natively(lambda: self._run(function, arguments))

    def result(self, check: Callable[[], None] = lambda: None) -> T:
        """If `check` raises, the call is left to end by itself: another host may never answer."""
        while not self.done:
            check()
            self.wait(POLL_SECONDS)
        if self.error:
            raise self.error
        return self._value

    def wait(self, seconds: float) -> bool:
        """Whether it has ended. A native thread cannot wake a green one, so this polls."""
        deadline = time.monotonic() + seconds
        while not self.done and (now := time.monotonic()) < deadline:
            time.sleep(min(POLL_SECONDS, max(_FIRST_POLL_SECONDS, (now - self._began) / 8)))
        return self.done

    def _run(self, function: Callable[..., T], arguments: tuple[Any, ...]) -> None:
        try:
            self._value = function(*arguments)
        except libvirt.libvirtError as error:
            self.error = DriverError(f"libvirt: {error}")
        except BaseException as error:
            self.error = error
        finally:
            self.done = True
