"""The connection to libvirt, which comes back by itself when the daemon does."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

import libvirt

from compute_agent.drivers.base import DriverError
from hostler.runtime.green import blocking

T = TypeVar("T")


class Connection:
    def __init__(self, uri: str) -> None:
        self.uri = uri
        self._lock = threading.Lock()
        self._open: libvirt.virConnect | None = None
        # Or libvirt prints every error, the expected ones included.
        libvirt.registerErrorHandler(lambda *_: None, None)

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Run `function(connection, *arguments)`, in a thread where it may block.

        Only a failed call shows that the daemon has restarted, so `function` may run twice.
        """
        try:
            connection = self._current()
            try:
                return blocking(function, connection, *arguments)
            except libvirt.libvirtError:
                if connection.isAlive():
                    raise
            return blocking(function, self._current(), *arguments)
        except libvirt.libvirtError as error:
            raise DriverError(f"libvirt: {error}") from None

    def close(self) -> None:
        # The bindings close it once the calls in hand have let go of it.
        self._open = None

    def _current(self) -> libvirt.virConnect:
        with self._lock:
            if self._open is None or not self._open.isAlive():
                self._open = blocking(libvirt.open, self.uri)
            return self._open
