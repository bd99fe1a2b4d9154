"""Plays requests to a virtual cloud, jumping from each event to the next."""

import math
from collections import deque
from collections.abc import Callable, Iterable

from msgspec import Struct

from benchmarks.figures import CannotMeasure
from benchmarks.leases.agent import Stint
from benchmarks.leases.cloud import ReplayTarget
from benchmarks.leases.workloads import Request
from hostler.ledger import leases
from hostler.model.errors import HostlerError
from hostler.model.leases import Lease, LeaseState


class History(Struct, frozen=True):
    request: Request
    lease: Lease  # as it was left
    stints: list[list[Stint]]  # of each of its servers, as the hosts saw them

    @property
    def runs(self) -> list[tuple[float, float | None]]:
        return [(stint.began, stint.ended) for stint in self.stints[0]]

    @property
    def wait(self) -> float | None:
        """From its arrival, or a reservation's start, until it first ran."""
        wanted = max(self.request.arrival, self.request.terms.start or 0)
        return self.runs[0][0] - wanted if self.runs else None


class Replay:
    """`watch` is called after each event, when the cloud is at rest."""

    def __init__(self, cloud: ReplayTarget, watch: Callable[[], None] = lambda: None) -> None:
        self._cloud, self._watch = cloud, watch
        self._submitted: dict[str, tuple[Request, list[str]]] = {}  # by lease, with its servers

    def run(self, requests: Iterable[Request]) -> list[History]:
        """Until nothing more will happen. At one instant, ends come before arrivals."""
        cloud = self._cloud
        coming = deque(sorted(requests, key=lambda request: request.arrival))
        while True:
            still_open = cloud.open_leases()
            due = min((x.due_at for x in still_open if x.due_at is not None), default=math.inf)
            quitter = min(still_open, key=lambda x: (self._quits_at(x), x.id), default=None)
            quits = self._quits_at(quitter) if quitter else math.inf
            arrives = coming[0].arrival if coming else math.inf
            if due <= cloud.now:
                raise CannotMeasure(f"a lease that fell due at second {due} was not attended to")
            if (when := min(due, quits, arrives)) == math.inf:
                return self._histories()
            if when > cloud.now:
                cloud.advance(when)
            elif quitter and quits == when:
                cloud.cancel(quitter)
            else:
                self._submit(coming.popleft())
            self._watch()

    def _submit(self, request: Request) -> None:
        try:
            servers = self._cloud.submit(request)
        except HostlerError as error:
            raise CannotMeasure(f"lease {request.name} could not be submitted: {error}") from None
        assert servers[0].lease_id
        self._submitted[servers[0].lease_id] = request, [server.id for server in servers]

    def _quits_at(self, lease: Lease) -> float:
        """A suspension keeps the work that was done, and a new build starts it again."""
        request, server_ids = self._submitted[lease.id]
        if request.real_duration is None or lease.state is not LeaseState.RUNNING:
            return math.inf
        *earlier, current = self._cloud.agent.stints[server_ids[0]]
        left, stint = request.real_duration, current
        while stint.woken:
            stint = earlier.pop()
            assert stint.ended is not None
            left -= stint.ended - stint.began
        return current.began + left

    def _histories(self) -> list[History]:
        with self._cloud.ledger.read() as db:
            rows = leases.get_many(db, self._submitted)
        stints = self._cloud.agent.stints
        return [
            History(request, rows[lease_id], [stints.get(each, []) for each in server_ids])
            for lease_id, (request, server_ids) in self._submitted.items()
        ]
