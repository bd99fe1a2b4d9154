"""Calls on domains that migrate. Each blocks, and takes the connection first."""

from enum import Enum, auto
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import fromstring

import libvirt
from libvirt import virConnect, virDomain
from msgspec import Struct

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
_LIVE = (
    libvirt.VIR_MIGRATE_LIVE
    # The daemons settle it between them, so an agent's death leaves no guest half moved.
    | libvirt.VIR_MIGRATE_PEER2PEER
    | libvirt.VIR_MIGRATE_PERSIST_DEST
    | libvirt.VIR_MIGRATE_UNDEFINE_SOURCE
    | libvirt.VIR_MIGRATE_AUTO_CONVERGE
    | libvirt.VIR_MIGRATE_ABORT_ON_ERROR
)


class Presence(Enum):
    ABSENT = auto()
    IN_TRANSIT = auto()  # paused, on its way in or out
    ENDED = auto()
    ALIVE = auto()


class MigrationParameters(Struct, frozen=True, kw_only=True):
    peer_uri: str
    address: str
    stream_uri: str
    running_xml: str
    stored_xml: str
    copies_disks: bool
    tls: bool
    bandwidth: int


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


def migrate(connection: virConnect, server_id: str, given: MigrationParameters) -> None:
    """Not safe to repeat. It returns only when the migration has ended."""
    parameters: dict[str, Any] = {
        libvirt.VIR_MIGRATE_PARAM_URI: given.stream_uri,
        libvirt.VIR_MIGRATE_PARAM_LISTEN_ADDRESS: given.address,
        libvirt.VIR_MIGRATE_PARAM_DEST_XML: given.running_xml,
        libvirt.VIR_MIGRATE_PARAM_PERSIST_XML: given.stored_xml,
    }
    if given.bandwidth:
        parameters[libvirt.VIR_MIGRATE_PARAM_BANDWIDTH] = given.bandwidth
    flags = _LIVE | (libvirt.VIR_MIGRATE_TLS if given.tls else 0)
    # libvirt knows shared storage only by its kind of file system. The hosts have proved it.
    flags |= (
        libvirt.VIR_MIGRATE_NON_SHARED_INC if given.copies_disks else libvirt.VIR_MIGRATE_UNSAFE
    )
    existing(connection, server_id).domain.migrateToURI3(given.peer_uri, parameters, flags)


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
