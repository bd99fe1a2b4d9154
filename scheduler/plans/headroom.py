"""Asks of each host, and each rack, whether a drain would place its servers and bookings."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from heapq import nsmallest
from itertools import chain, filterfalse

from hostler.model.plans import BookedLease, Headroom, Loss, Margin, Stuck
from hostler.model.servers import State, Task
from scheduler.grouping import group_by
from scheduler.pacing import pages
from scheduler.plans.drain import Rebooker
from scheduler.plans.search import Bound, arrange, undo
from scheduler.plans.what_if import PAGE, SUSPENDED, WhatIfFleet, stuck

MOST_LOSSES = 10
_GOING = (Task.DELETING, Task.ABANDONING, Task.REQUEUEING, Task.OFFLOADING)
_CUT_SHORT = " The search for a tighter packing was cut short, so one may exist."


class _OutOfTime(Exception):
    """In the middle of one check, which then does not count."""


def measure_headroom(what_if: WhatIfFleet) -> Headroom:
    hosts: dict[str, list[str]] = {name: [name] for name in what_if.hosts}
    by_rack = group_by(hosts, lambda name: what_if.hosts[name].inventory.rack)
    racks = {rack: names for rack, names in by_rack.items() if rack is not None}
    bound, rebooker = Bound(what_if), Rebooker(what_if)
    parts = hosts, racks
    checks = [_checks(what_if, bound, rebooker, each) for each in parts]
    results: list[list[Loss | None]] = [[], []]
    # Both advance by the same share, so that each has an answer if time runs out.
    with suppress(_OutOfTime):
        while open_ := [at for at in (0, 1) if len(results[at]) < len(parts[at])]:
            if not what_if.in_time():
                break
            behind = min(open_, key=lambda at: len(results[at]) / len(parts[at]))
            results[behind].append(next(checks[behind]))
    return Headroom(_margin(what_if, hosts, results[0]), _margin(what_if, racks, results[1]))


def _checks(
    what_if: WhatIfFleet, bound: Bound, rebooker: Rebooker, parts: Mapping[str, list[str]]
) -> Iterator[Loss | None]:
    """The fullest first, since they are the likeliest to fail."""
    used = {name: host.used.memory_mb for name, host in what_if.hosts.items()}
    names = sorted(parts, key=lambda name: -sum(used[host] for host in parts[name]))
    size = max(1, PAGE * len(parts) // max(1, len(used)))
    for page in pages(names, size, what_if.pause):
        what_if.read(host for name in page for host in parts[name])
        for name in page:
            yield _loss(what_if, bound, rebooker, name, parts[name])


def _loss(
    what_if: WhatIfFleet, bound: Bound, rebooker: Rebooker, name: str, lost: Sequence[str]
) -> Loss | None:
    """A server that is busy counts as if it had finished."""
    what_if.pause()
    servers = [
        server
        for host in lost
        for server in what_if.servers_on(host)
        if server.host == host and server.task not in _GOING
        if server.state is not State.SHELVED  # its disks are in images, so it needs no other host
    ]
    movable = [server for server in servers if server.state is not State.SUSPENDED]
    reserved = rebooker.booked_on(lost)
    booked = sum(count for _, count in reserved)
    doubtful = bound.doubtful(movable, lost, booked)
    enough = len(movable) + booked + len(lost)
    if not doubtful and all(rebooker.is_easy(lease, enough) for lease, _ in reserved):
        reserved = []
    stranded: list[Stuck] = []
    broken: list[BookedLease] = []
    cut_short = False
    if doubtful or reserved:
        with what_if.without(lost), ExitStack() as restore:
            for lease, count in reserved:
                if not what_if.in_time():
                    raise _OutOfTime
                if (rebooked := rebooker.rebook(lease, count, restore)).reason:
                    broken.append(rebooked)
            trials, stranded, cut_short = arrange(what_if, bound.split(doubtful, movable)[0])
            stranded[:1] = what_if.with_bookings(doubtful, stranded[:1])
            undo(what_if, trials)
    stranded += [stuck(server, SUSPENDED) for server in servers if server.state is State.SUSPENDED]
    if broken:
        first = broken[0]
        reason = f"Reservation {first.name} ({first.lease_id}) would break: {first.reason}"
    elif stranded:
        reason = f"{stranded[0].name}: {stranded[0].reason}{_CUT_SHORT if cut_short else ''}"
    else:
        return None
    return Loss(
        name=name,
        servers=len(servers) + booked,
        stranded=len(stranded) + sum(each.servers for each in broken),
        reason=reason,
        bookings=tuple(broken),
    )


def _margin(
    what_if: WhatIfFleet, parts: Mapping[str, list[str]], results: list[Loss | None]
) -> Margin:
    losses = [loss for loss in results if loss]
    worst = nsmallest(MOST_LOSSES, losses, key=lambda loss: (-loss.stranded, loss.name))
    local = filterfalse(what_if.sharing_storage, chain(*parts.values()))
    return Margin(
        total=len(parts),
        checked=len(results),
        failing=len(losses),
        losses=tuple(worst),
        servers_on_local_disks=sum(what_if.hosts[name].claims for name in local),
    )
