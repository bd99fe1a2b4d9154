"""Chooses the leases that make way for a reservation: as few as will do, and the newest."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import combinations, islice

from msgspec.structs import astuple, replace

from hostler.model.leases import Lease
from scheduler.leases import timeline
from scheduler.leases.fitting import Fitter, Seat
from scheduler.leases.lines import turn_of
from scheduler.leases.timeline import Piece, Window

# The search is exact within these bounds. Past them, no victim that it returns could be spared.
_MOST_SETS = 5000
_MOST_PLANS = 100


class VictimSearch:
    def __init__(
        self, fitter: Fitter, lease: Lease, window: Window, preemptible: Collection[Lease]
    ) -> None:
        self._fitter, self._lease, self._window = fitter, lease, window
        self._calendar = calendar = fitter.calendar
        self._usable = set(fitter.usable_hosts(lease))
        self._need = fitter.demand(lease)[0].shape.amounts
        self._hosts: dict[str, set[str]] = {}  # of each candidate, newest first
        self._residents: defaultdict[str, list[str]] = defaultdict(list)
        for each in sorted(preemptible, key=turn_of, reverse=True):
            lasting = (p.claim.host for p in calendar.claims_of(each.id) if p.end > window.start)
            if names := self._usable.intersection(lasting):
                self._hosts[each.id] = names
                for name in sorted(names):
                    self._residents[name].append(each.id)
        self._rooms: dict[tuple[str, frozenset[str]], int] = {}
        self._room_as_it_is = 0

    def run(self) -> tuple[list[str], list[Seat]] | None:
        if not self._hosts or not (seats := self._plan(self._hosts)):
            return None
        self._room_as_it_is = sum(self._room(name, ()) for name in self._usable)
        victims = self._greedy()
        if better := self._plan(victims):
            seats = better
        else:
            taken = {seat.claim.host for seat in seats}
            victims = [id_ for id_, names in self._hosts.items() if names & taken]
        for spared in victims[::-1]:
            fewer = [id_ for id_ in victims if id_ != spared]
            if self._enough(fewer) and (better := self._plan(fewer)):
                victims, seats = fewer, better
        promising = filter(self._enough, islice(self._sets(len(victims)), _MOST_SETS))
        for some in islice(promising, _MOST_PLANS):
            if better := self._plan(some):
                return list(some), better
        return victims, seats

    def _sets(self, most: int) -> Iterator[tuple[str, ...]]:
        for size in range(1, most + 1):
            yield from combinations(self._hosts, size)

    def _greedy(self) -> list[str]:
        """Takes first from the hosts where a victim makes the most room. Newest first."""
        offers: list[tuple[float, list[str]]] = []
        for name, residents in self._residents.items():
            largest_first = sorted(residents, key=lambda id_: -self._size(id_, name))
            for count in range(1, len(residents) + 1):
                if gain := self._room(name, largest_first[:count]) - self._room(name, ()):
                    offers.append((count / gain, largest_first[:count]))
        chosen: set[str] = set()
        for _, some in sorted(offers, key=lambda offer: offer[0]):
            if self._enough(chosen):
                break
            chosen.update(some)
        return [id_ for id_ in self._hosts if id_ in chosen]

    def _size(self, lease_id: str, name: str) -> float:
        here = (p.claim.amounts for p in self._calendar.claims_of(lease_id) if p.claim.host == name)
        need = astuple(self._need)
        parts = (zip(astuple(amounts), need, strict=True) for amounts in here)
        return sum(min(1.0, has / wanted) for part in parts for has, wanted in part if wanted)

    def _enough(self, gone: Collection[str]) -> bool:
        """By the amounts alone, so only a plan can say yes."""
        names = {name for id_ in gone for name in self._hosts[id_]}
        gain = sum(self._room(name, gone) - self._room(name, ()) for name in names)
        return self._room_as_it_is + gain >= self._lease.count

    def _room(self, name: str, gone: Collection[str]) -> int:
        here = frozenset(id_ for id_ in self._residents.get(name, ()) if id_ in gone)
        if (name, here) not in self._rooms:
            pieces = self._calendar.on_host(name)
            pieces = [self._cut(p) if p.lease_id in here else p for p in pieces]
            self._rooms[name, here] = timeline.room(
                self._calendar.hosts[name], pieces, self._window, self._need, self._lease.count
            )
        return self._rooms[name, here]

    def _plan(self, gone: Collection[str]) -> list[Seat] | None:
        cut = {id_: [self._cut(p) for p in self._calendar.of_lease(id_)] for id_ in gone}
        with self._calendar.supposing(cut):
            return self._fitter.seats(self._lease, self._window)

    def _cut(self, piece: Piece) -> Piece:
        return replace(piece, end=min(piece.end, self._window.start), disk_stays=False)
