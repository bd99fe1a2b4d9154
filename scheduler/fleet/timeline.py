"""What one host holds at each instant. Plain values, and no I/O."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Iterator
from itertools import accumulate, groupby
from operator import add, itemgetter
from typing import NamedTuple, TypeVar

from msgspec import Struct
from msgspec.structs import astuple

from hostler.model.allocations import Amounts, Claim
from hostler.model.hosts import Host
from hostler.model.topology import Fit, HostUsage
from scheduler.numa.layout import PageKind, layout_of

K = TypeVar("K")

FOREVER = math.inf
ALREADY = -math.inf


class Entry(Struct, frozen=True):
    """A leased server's room: a booking, or with a start of ALREADY a claim."""

    lease_id: str
    claim: Claim
    start: float
    end: float
    disk_stays: bool = False  # it ends in a suspension

    @property
    def booked(self) -> bool:
        return self.start != ALREADY


class Window(NamedTuple):
    start: float
    end: float
    at_once: bool = False  # so claims count even if they are past their end


OPEN_ENDED = Window(ALREADY, FOREVER, at_once=True)


class Load(NamedTuple):
    used: Amounts
    held: HostUsage

    def plus(self, claim: Claim, sign: int = 1, disk: bool = True) -> "Load":
        cpu, memory, disk_mb = astuple(claim.amounts)
        used = self.used + Amounts(sign * cpu, sign * memory, sign * disk_mb * disk)
        if claim.fit is None and not claim.resources:
            return Load(used, self.held)
        taken = claim.allocation
        return Load(used, self.held + taken if sign > 0 else self.held - taken)


def loads(host: Host, entries: Iterable[Entry], window: Window) -> Iterator[tuple[float, Load]]:
    """At the window's start, and at each later instant of it when the load may rise."""
    load = Load(host.used, host.held)
    if window.at_once:
        yield window.start, load
    steps = _steps(entries, window)
    if not steps or steps[0][0] > window.start:
        yield window.start, load
    for at, together in groupby(steps, itemgetter(0)):
        for _, sign, entry in together:
            load = load.plus(entry.claim, sign, disk=not entry.disk_stays)
        if sign > 0 or at == window.start:
            yield at, load


def is_sound(host: Host, entries: Iterable[Entry], since: float) -> bool:
    """Whether each booking has its room. It takes one pass, however many there are."""
    load = Load(host.used, host.held)
    for _, sign, entry in _steps(entries, Window(since, FOREVER)):
        if sign > 0 and not holds(host, load, [entry.claim]):
            return False
        load = load.plus(entry.claim, sign, disk=not entry.disk_stays)
    return True


def _steps(entries: Iterable[Entry], window: Window) -> list[tuple[float, int, Entry]]:
    """In the order of time, and at one instant the ends before the starts."""
    steps: list[tuple[float, int, Entry]] = []
    for entry in entries:
        if entry.booked and (entry.end <= window.start or entry.start >= window.end):
            continue
        if entry.booked:
            steps.append((max(entry.start, window.start), 1, entry))
        if entry.end < window.end:
            steps.append((max(entry.end, window.start), -1, entry))
    steps.sort(key=itemgetter(0, 1))
    return steps


def peak(host: Host, entries: Iterable[Entry], window: Window) -> Load:
    """The most of each thing that is held at any instant of the window."""
    most, *others = (load for _, load in loads(host, entries, window))
    for load in others:
        used = Amounts(*map(max, astuple(most.used), astuple(load.used)))
        most = Load(used, most.held if most.held is load.held else _union(most.held, load.held))
    return most


def first_clash(
    host: Host, entries: Iterable[Entry], window: Window, claims: Collection[Claim]
) -> float | None:
    """The first instant of the window at which the host could not hold these as well."""
    return next(
        (at for at, load in loads(host, entries, window) if not holds(host, load, claims)), None
    )


def holds(host: Host, load: Load, claims: Iterable[Claim]) -> bool:
    for claim in claims:
        before, load = load, load.plus(claim)
        sizes = zip(*map(astuple, (host.capacity, load.used, claim.amounts)), strict=True)
        if any(each and used > limit for limit, used, each in sizes):
            return False
        if load.held is not before.held and not claim.allocation.fits(host.inventory, before.held):
            return False
        if claim.fit and not _cells_hold(host, claim.fit, load.held):
            return False
    return True


def _cells_hold(host: Host, fit: Fit, after: HostUsage) -> bool:
    """A fit may be older than the host's inventory, and than its other claims."""
    cells = {cell.id: cell for cell in layout_of(host.inventory.under(host.labels)).cells}
    for placed in fit.cells:
        cell = cells.get(placed.host_cell)
        if cell is None or (pool := cell.pools.get(PageKind(fit.page_kib, fit.huge))) is None:
            return False
        floats = len(placed.vcpus) > len(placed.pins)
        if (
            after.pages_in(cell.id, fit.page_kib) > pool.overcommitted
            or not cell.dedicated.issuperset(cpu for _, cpu in placed.pins)
            or not set(cell.shared).issuperset(placed.shared_cpus)
            or (floats and after.shared_vcpus[cell.id] > cell.shared_capacity)
        ):
            return False
    return True


def _union(one: HostUsage, other: HostUsage) -> HostUsage:
    cells = one.pages.keys() | other.pages.keys()
    return HostUsage(
        cpus=one.cpus | other.cpus,
        shared_vcpus=_larger(one.shared_vcpus, other.shared_vcpus),
        pages={c: _larger(one.pages.get(c, {}), other.pages.get(c, {})) for c in cells},
        resources=_larger(one.resources, other.resources),
    )


def _larger(one: dict[K, int], other: dict[K, int]) -> dict[K, int]:
    return {key: max(one.get(key, 0), other.get(key, 0)) for key in one | other}


_NO_STEP = (0, 0, 0, 0, 0)


class Profile:
    """By how much a host's use differs from its claims, from each instant at which that changes."""

    __slots__ = ("_entries", "_levels", "_steps", "_times", "_with_holdings")

    def __init__(self) -> None:
        self._steps: dict[
            float, list[int]
        ] = {}  # CPU, memory, disk and claims; and of how many pieces
        self._entries = self._with_holdings = 0
        self._times: list[float] | None = None
        self._levels: list[list[int]] = []  # for each resource: before any time, and from each

    def __bool__(self) -> bool:
        return self._entries > 0

    @property
    def is_plain(self) -> bool:
        """Whether amounts tell all: no pin, page or custom resource comes or goes."""
        return not self._with_holdings

    def count(self, entry: Entry, sign: int) -> None:
        claim = entry.claim
        self._entries += sign
        self._with_holdings += sign * bool(claim.fit or claim.resources)
        self._times = None
        cpu, memory, disk = (sign * amount for amount in astuple(claim.amounts))
        # A suspended server books no disk, and has its claim already.
        claims = sign if disk or not entry.booked else 0
        if entry.booked:
            self._step(entry.start, (cpu, memory, disk, claims, sign))
        if entry.end != FOREVER:
            disk, claims = (0, 0) if entry.disk_stays else (disk, claims)
            self._step(entry.end, (-cpu, -memory, -disk, -claims, sign))

    def rise(self, window: Window) -> Amounts:
        """The most of each resource. Leases that end before the window may make it negative."""
        first, last = self._span(window)
        cpu, memory, disk, _ = self._levels
        most = max(cpu[first:last]), max(memory[first:last]), max(disk[first:last])
        return Amounts(*(max(0, each) for each in most)) if window.at_once else Amounts(*most)

    def more_claims(self, window: Window) -> int:
        """As `rise`, for the number of claims."""
        first, last = self._span(window)
        most = max(self._levels[3][first:last])
        return max(0, most) if window.at_once else most

    def first_excess(self, window: Window, free: Amounts, need: Amounts) -> float | None:
        """The first instant of the window at which `need` exceeds what is left of `free`."""
        first, last = self._span(window)
        assert self._times is not None
        found = []
        for levels, has, wanted in zip(self._levels[:3], astuple(free), astuple(need), strict=True):
            if wanted and (levels[first] + wanted > has or (window.at_once and wanted > has)):
                return window.start
            if wanted and max(levels[first:last]) + wanted > has:
                found.append(next(at for at in range(first, last) if levels[at] + wanted > has))
        return self._times[min(found) - 1] if found else None

    def _span(self, window: Window) -> tuple[int, int]:
        """The positions of the levels that hold in the window."""
        if self._times is None:
            self._times = sorted(self._steps)
            steps = [self._steps[at] for at in self._times]
            self._levels = [[0, *accumulate(step[at] for step in steps)] for at in range(4)]
        first = bisect_right(self._times, window.start)
        return first, max(first, bisect_left(self._times, window.end)) + 1

    def _step(self, at: float, change: tuple[int, ...]) -> None:
        step = self._steps[at] = list(map(add, self._steps.get(at, _NO_STEP), change))
        if not step[-1]:
            del self._steps[at]
