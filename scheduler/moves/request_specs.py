"""What a server that moves asks for."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext

from msgspec.structs import replace

from hostler.ledger.moves.placed_servers import PlacedServer
from hostler.model.hosts import Host
from hostler.model.moves import MoveKind, MoveRequest
from hostler.model.server_groups import Group
from hostler.model.servers import Server, Spec
from scheduler.fleet.columns import Platform
from scheduler.leases.calendar import Calendar
from scheduler.leases.fitting import INSTANT
from scheduler.leases.timeline import FOREVER, Window
from scheduler.placement.request_specs import RequestSpec, Whereabouts, hosts_of
from scheduler.rules import Departure


def demand_to_move(
    server: Server | PlacedServer,
    wish: MoveRequest,
    source: Host,
    group: Group | None,
    whereabouts: Whereabouts,
    storage_peers: tuple[str, ...] = (),
    uncleared: tuple[str, ...] = (),
    wanted: Spec | None = None,
) -> RequestSpec:
    """It is its owner's demand, whoever moves it. The host that its create named binds no more."""
    spec, inventory = wanted or server.spec, source.inventory
    evacuates = wish.kind is MoveKind.EVACUATION
    # A server that is gone, or is on the same lost host, is none to stay with.
    companions = tuple(
        id_
        for id_ in spec.hints.same_host
        if set(whereabouts.get(id_, ())) - ({source.name} if evacuates else set())
    )
    hints = replace(spec.hints, host=wish.host, same_host=companions)
    stays_shared = evacuates and bool(storage_peers) and not wish.fresh_disk
    platform = Platform(
        inventory.architecture,
        inventory.hypervisor_type,
        inventory.hypervisor_version,
        inventory.cpu_info,
    )
    return RequestSpec(
        spec=replace(spec, hints=hints),
        project_id=server.project_id,
        group=group,
        same_hosts=hosts_of(companions, whereabouts),
        different_hosts=hosts_of(hints.different_host, whereabouts),
        uncleared=uncleared,
        departure=Departure(
            source=source.name,
            platform=platform,
            disk_mb=server.spec.flavor.amounts.disk_mb,
            live=wish.kind is MoveKind.LIVE,
            machine=server.machine,
            with_its_disks=storage_peers if stays_shared or wish.needs_its_disks else None,
        ),
    )


def needed_until(calendar: Calendar, lease_id: str | None, now: float) -> float:
    """A leased server needs its next host only for the rest of its lease."""
    pieces = calendar.claims_of(lease_id or "")
    if not pieces or pieces[0].disk_stays:
        return FOREVER
    return max(pieces[0].end, now + INSTANT)


def showing(calendar: Calendar, window: Window) -> AbstractContextManager[None]:
    """The fleet already shows all the time to come, so most moves read no host's timeline."""
    return nullcontext() if window.end == FOREVER else calendar.during(window)


def storage_peers(source: Host, hosts: Iterable[Host]) -> tuple[str, ...]:
    """The other hosts that see its guests' disks."""
    if (storage := source.inventory.storage) is None:
        return ()
    return tuple(h.name for h in hosts if h.inventory.storage == storage and h.name != source.name)
