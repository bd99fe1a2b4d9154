"""Choosing among the hosts of a URL: a cluster's nodes, or sentinels."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from hostler.rpc.drivers.url import Host

T = TypeVar("T")


class Hosts:
    """All of a process's connections share one, so that each is spared what another has found."""

    def __init__(self, hosts: tuple[Host, ...]) -> None:
        self._hosts = hosts
        self._changed_at = -math.inf

    @property
    def preferred(self) -> Host:
        return self._hosts[0]

    @property
    def seconds_since_failover(self) -> float:
        return time.monotonic() - self._changed_at

    def demote(self, host: Host) -> None:
        if self._hosts[0] == host and len(self._hosts) > 1:
            self._hosts = (*self._hosts[1:], host)
            self._changed_at = time.monotonic()

    def connect(self, connect_to: Callable[[Host], T]) -> T:
        """Try each in turn. If none answers, raise the last one's error."""
        *others, last = self._hosts
        for host in others:
            with suppress(Exception):
                return connect_to(host)
            self.demote(host)
        return connect_to(last)
