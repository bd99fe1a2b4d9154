"""Calls on domains that migrate. Each blocks, and takes the connection first."""

from enum import Enum, auto
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import fromstring

import libvirt
from libvirt import virConnect, virDomain

from compute_agent.drivers import DriverError
from compute_agent.drivers.libvirt.domains import (
    activate_disks,
    amend,
    existing,
    find,
    ignoring,
    is_paused_by_user,
    is_running,
    remove,
)

_NOT_THERE = (libvirt.VIR_ERR_NO_DOMAIN, libvirt.VIR_ERR_OPERATION_INVALID)
_PAUSED_BY_A_MIGRATION = (
    libvirt.VIR_DOMAIN_PAUSED_MIGRATION,
    libvirt.VIR_DOMAIN_PAUSED_STARTING_UP,
)


class Presence(Enum):
    ABSENT = auto()
    IN_TRANSIT = auto()  # paused, on its way in or out
    ENDED = auto()
    ALIVE = auto()


def presence(connection: virConnect, server_id: str) -> Presence:
    with ignoring(libvirt.VIR_ERR_NO_DOMAIN):
        if found := find(connection, server_id):
            state, reason = found.domain.state()
            if state == libvirt.VIR_DOMAIN_PAUSED and reason in _PAUSED_BY_A_MIGRATION:
                return Presence.ALIVE if is_paused_by_user(found) else Presence.IN_TRANSIT
            if state != libvirt.VIR_DOMAIN_SHUTOFF:
                return Presence.ALIVE
            if found.domain.isPersistent():  # if not, it failed to come and is about to vanish
                return Presence.ENDED
    return Presence.ABSENT


def make_ready(connection: virConnect, server_id: str) -> bool:
    """For a guest that is to be sent. Returns whether it is paused."""
    found = existing(connection, server_id)
    if is_paused_by_user(found):
        activate_disks(connection, server_id)
        return True
    if not is_running(connection, server_id):
        raise DriverError("The guest is not running here.")
    if found.metadata.paused:  # it was resumed by hand, and the migration's pause is not the user's
        amend(connection, server_id, {"paused": False})
    return False


def capacities(connection: virConnect, server_id: str) -> dict[str, int]:
    """Each writable disk's size as the guest sees it, by its file's name."""
    domain = existing(connection, server_id).domain
    sources = fromstring(domain.XMLDesc()).findall("devices/disk[@device='disk']/source[@file]")
    paths = [source.attrib["file"] for source in sources]
    return {Path(path).name: domain.blockInfo(path)[0] for path in paths}


def definitions(connection: virConnect, server_id: str) -> tuple[str, str]:
    """As it runs, and as it would next start."""
    domain = existing(connection, server_id).domain
    flags = libvirt.VIR_DOMAIN_XML_MIGRATABLE
    return domain.XMLDesc(flags), domain.XMLDesc(flags | libvirt.VIR_DOMAIN_XML_INACTIVE)


def outgoing_job(connection: virConnect, server_id: str) -> dict[str, Any] | None:
    """Its statistics, or None if the guest is not being sent."""
    with ignoring(*_NOT_THERE):
        if found := find(connection, server_id):
            return _outgoing(found.domain)
    return None


def remove_if_in_transit(connection: virConnect, server_id: str) -> None:
    """The caller may have stopped waiting, and the guest may since have become this host's."""
    if presence(connection, server_id) is Presence.IN_TRANSIT:
        remove(connection, server_id)


def abort(connection: virConnect, server_id: str) -> None:
    with ignoring(*_NOT_THERE):
        if found := find(connection, server_id):
            found.domain.abortJob()


def pause_if_sending(connection: virConnect, server_id: str) -> None:
    """libvirt takes that pause for the migration's, and ends it on whichever host keeps the guest.

    It does not if the guest is paused before its first byte has gone, or once the job has ended.
    """
    with ignoring(*_NOT_THERE):
        domain = existing(connection, server_id).domain
        has_begun = (_outgoing(domain) or {}).get(libvirt.VIR_DOMAIN_JOB_DATA_PROCESSED)
        if has_begun and is_running(connection, server_id):
            domain.suspend()


def end_forced_pause(connection: virConnect, server_id: str) -> None:
    """For a pause that came just too late to be the migration's. No guest in transit is run."""
    if (found := find(connection, server_id)) and is_paused_by_user(found):
        found.domain.resume()


def resume(connection: virConnect, server_id: str) -> None:
    existing(connection, server_id).domain.resume()


def make_persistent(connection: virConnect, server_id: str) -> None:
    """A daemon that restarted at the end of a migration may not have stored the definition."""
    domain = existing(connection, server_id).domain
    if not domain.isPersistent():
        connection.defineXML(domain.XMLDesc(libvirt.VIR_DOMAIN_XML_MIGRATABLE))


def _outgoing(domain: virDomain) -> dict[str, Any] | None:
    job: dict[str, Any] = domain.jobStats()
    operation = job.get(libvirt.VIR_DOMAIN_JOB_OPERATION)
    return job if operation == libvirt.VIR_DOMAIN_JOB_OPERATION_MIGRATION_OUT else None
