"""A preemption saves a guest's memory only where its host has the disk for it."""

from collections.abc import Iterable

from msgspec.structs import replace

from conductor.leases.states import LeaseTransition
from conductor.lifecycle import extra_disk
from conductor.lifecycle.events import Preempted
from hostler.ledger.claims.disks import FreeDisk
from hostler.ledger.session import Reader
from hostler.model.servers import Server

_SUSPEND, _SHUT_DOWN = Preempted(suspend=True), Preempted(suspend=False)


def within_free_disk(
    db: Reader, transitions: list[LeaseTransition], members: Iterable[Server]
) -> list[LeaseTransition]:
    """The same, but that the guests for whose memory there is no room are shut down."""
    saved = {id_ for each in transitions for id_, event in each.events.items() if event == _SUSPEND}
    needs = [
        (server.id, server.host, disk_mb)
        for server in members
        if server.id in saved and server.host and (disk_mb := extra_disk.growth_to_preempt(server))
    ]
    if not needs:
        return transitions
    free = FreeDisk(db, {host for _, host, _ in needs})
    short = {id_ for id_, host, disk_mb in needs if not free.take(host, disk_mb)}
    return [
        replace(each, events={i: _SHUT_DOWN if i in short else e for i, e in each.events.items()})
        for each in transitions
    ]
