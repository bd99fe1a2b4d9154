"""Work that repeats."""

import logging
import threading
from collections.abc import Callable

from hostler.model.errors import HostlerError

LOG = logging.getLogger(__name__)


class Periodic:
    """Calls `work` now, and again `interval` seconds after each call. It outlasts failures."""

    def __init__(self, name: str, interval: float, work: Callable[[], object]) -> None:
        self._interval, self._work = interval, work
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._repeat, name=name, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()

    def _repeat(self) -> None:
        failing = False
        while not self._stopping.is_set():
            try:
                self._work()
                if failing:
                    LOG.info("%s works again", self._thread.name)
                failing = False
            except HostlerError as error:
                if not failing:  # one line for an outage, however long
                    LOG.warning("%s failed, and will be tried again: %s", self._thread.name, error)
                failing = True
            except Exception:
                LOG.exception("%s failed", self._thread.name)
            self._stopping.wait(self._interval)
