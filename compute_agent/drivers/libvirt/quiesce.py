"""Freezing a guest's file systems through its QEMU guest agent, for the instant of a snapshot.

Two things outlast an agent that dies meanwhile: a process that then thaws the guest, and a marker
file, from which the next agent starts that process again.
"""

import logging
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from xml.etree.ElementTree import fromstring

import libvirt
from libvirt import virConnect

from compute_agent.drivers import CallTimedOut, CannotQuiesce, DriverError
from compute_agent.drivers.libvirt import domains, thaw
from compute_agent.drivers.libvirt.connection import Connection
from hostler.runtime.text import one_line

LOG = logging.getLogger(__name__)

FREEZE_SECONDS = 60
_MOST_LOGGED = 300  # the guest writes part of an error


class Freezer:
    def __init__(self, connection: Connection, markers: Path) -> None:
        self._connection, self._markers = connection, markers
        self._thawers: dict[str, subprocess.Popen[bytes]] = {}

    def thaw_all(self) -> None:
        """Those that an earlier agent may have left frozen. It does not wait for them."""
        for marker in self._markers.glob("*"):
            self._start_thawer(marker.name, subprocess.DEVNULL)

    @contextmanager
    def frozen(self, server_id: str, required: bool) -> Iterator[None]:
        """Unless it is `required`, a guest that cannot be frozen goes on as it is."""
        has_agent = self._connection.call(_has_guest_agent, server_id)
        if not has_agent:
            if required and has_agent is not None:
                raise CannotQuiesce("its QEMU guest agent is not running")
            yield
            return
        marker = self._markers / server_id
        left_frozen = marker.exists()
        self._markers.mkdir(mode=0o700, exist_ok=True)
        marker.touch()
        thawer = self._start_thawer(server_id, subprocess.PIPE)
        try:
            if left_frozen:
                self._thaw(server_id)
            count = self._freeze(server_id, required)
            yield
        finally:
            # After a failure too: a freeze that was not answered in time may have taken effect.
            if (thawed := self._thaw(server_id)) is not None:
                marker.unlink(missing_ok=True)
                self._end_thawer(server_id)
            assert thawer.stdin is not None
            thawer.stdin.close()
        if required and count and not thawed:
            raise CannotQuiesce("its QEMU guest agent did not confirm that the freeze had lasted")

    def _freeze(self, server_id: str, required: bool) -> int:
        seconds = max(1, int(min(FREEZE_SECONDS, self._connection.timeout / 2)))
        try:
            return self._connection.change(_freeze, server_id, seconds)
        except CallTimedOut:
            raise
        except DriverError as error:
            LOG.info("Guest %s could not be frozen: %s", server_id, _brief(error))
            if required:
                why = f"its QEMU guest agent refused, or did not answer in {seconds} s"
                raise CannotQuiesce(why) from None
            return 0

    def _thaw(self, server_id: str) -> int | None:
        """None if it may still be frozen."""
        try:
            return self._connection.change(thaw.thaw, server_id)
        except DriverError as error:
            LOG.warning("Guest %s is not thawed yet: %s", server_id, _brief(error))
            return None

    def _start_thawer(self, server_id: str, stdin: int) -> "subprocess.Popen[bytes]":
        """A guest has one at most."""
        ended = [id_ for id_, each in list(self._thawers.items()) if each.poll() is not None]
        for id_ in (server_id, *ended):
            self._end_thawer(id_)
        arguments = (self._connection.uri, server_id, str(self._markers / server_id))
        thawer = self._thawers[server_id] = subprocess.Popen(
            [sys.executable, "-m", thaw.__name__, *arguments],
            stdin=stdin,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        return thawer

    def _end_thawer(self, server_id: str) -> None:
        if thawer := self._thawers.pop(server_id, None):
            thawer.kill()
            thawer.wait()


def _brief(error: DriverError) -> str:
    return one_line(str(error)[:_MOST_LOGGED])


# Each of these blocks.


def _has_guest_agent(connection: virConnect, server_id: str) -> bool | None:
    """None if the guest stands still, and so needs none."""
    domain = domains.existing(connection, server_id).domain
    if domain.state()[0] != libvirt.VIR_DOMAIN_RUNNING:
        return None
    channel = fromstring(domain.XMLDesc()).find(domains.GUEST_AGENT)
    return channel is not None and channel.get("state") == "connected"


def _freeze(connection: virConnect, server_id: str, seconds: int) -> int:
    domain = domains.existing(connection, server_id).domain
    domain.agentSetResponseTimeout(seconds)
    return int(domain.fsFreeze())
