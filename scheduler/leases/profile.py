"""A host's timeline in amounts alone, so that a peak costs no walk through all of its pieces."""

from bisect import bisect_left, bisect_right
from itertools import accumulate
from operator import add

from msgspec.structs import astuple

from hostler.model.allocations import Amounts
from scheduler.leases.timeline import FOREVER, Piece, Window

_NO_STEP = (0, 0, 0, 0, 0)


class Profile:
    """By how much a host's use differs from its claims, from each instant at which that changes."""

    __slots__ = ("_levels", "_pieces", "_steps", "_times", "_with_holdings")

    def __init__(self) -> None:
        self._steps: dict[
            float, list[int]
        ] = {}  # CPU, memory, disk and claims; and of how many pieces
        self._pieces = self._with_holdings = 0
        self._times: list[float] | None = None
        self._levels: list[list[int]] = []  # for each resource: before any time, and from each

    def __bool__(self) -> bool:
        return self._pieces > 0

    @property
    def is_plain(self) -> bool:
        """Whether amounts tell all: no pin, page or custom resource comes or goes."""
        return not self._with_holdings

    def count(self, piece: Piece, sign: int) -> None:
        claim = piece.claim
        self._pieces += sign
        self._with_holdings += sign * bool(claim.fit or claim.resources)
        self._times = None
        cpu, memory, disk = (sign * amount for amount in astuple(claim.amounts))
        # A suspended server books no disk, and has its claim already.
        claims = sign if disk or not piece.booked else 0
        if piece.booked:
            self._step(piece.start, (cpu, memory, disk, claims, sign))
        if piece.end != FOREVER:
            disk, claims = (0, 0) if piece.disk_stays else (disk, claims)
            self._step(piece.end, (-cpu, -memory, -disk, -claims, sign))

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
