"""The scheduler's RPC interface."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from hostler.model.decisions import DryRunRequest, DryRunResult, Reason, RebuildCheck
from hostler.model.errors import Unavailable
from hostler.model.hosts import RPC_VERSION
from hostler.model.leases import Estimate, Inquiry, Served
from hostler.model.plans import Headroom, PlanRequest, Proposal
from hostler.rpc.bus import Address, Bus, Listener, NoReply
from hostler.rpc.interface import A, Method, R

ADDRESS = Address("hostler-scheduler", RPC_VERSION, singly=True)
_PLACE: Method[Sequence[str], list[str]] = Method("place", list[str], list[str])
_DRY_RUN: Method[DryRunRequest, DryRunResult] = Method("dry_run", DryRunRequest, DryRunResult)
_CHECK_REBUILD: Method[RebuildCheck, list[Reason]] = Method(
    "check_rebuild", RebuildCheck, list[Reason]
)
_SERVE: Method[None, Served] = Method("serve_leases", None, Served)
_INQUIRE: Method[Inquiry, dict[str, Estimate]] = Method("inquire", Inquiry, dict[str, Estimate])
_PROPOSE: Method[PlanRequest, Proposal] = Method("propose", PlanRequest, Proposal)
_HEADROOM: Method[None, Headroom] = Method("headroom", None, Headroom)
_PING: Method[None, None] = Method("ping", None)

# The share of the timeout that each try of `place` waits. By default that makes 12 s, to outlast
# a frozen holder of the ledger: a decision that nobody waits for is sent on only by the reconciler.
_TRIES = (0.1, 0.2, 0.3, 0.3, 0.3)


class SchedulerClient:
    def __init__(self, bus: Bus, timeout: float) -> None:
        self._bus, self._timeout = bus, timeout
        self._stopping = self._given_up = False

    def stop_insisting(self) -> None:
        """For a process that stops: once a call goes unanswered, all later ones fail at once."""
        self._stopping = True

    def place(self, server_ids: Sequence[str]) -> list[str]:
        """Have a decision stored for each server that awaits one.

        Returns the servers that await none any more. A batch is bounded in time, so some may be
        left out; ask for those again. Others of the same reservations may be added.

        Asking twice is harmless, so a call that a dead or frozen scheduler took is soon repeated.
        """
        return self._insist(_PLACE, server_ids)

    def serve_leases(self) -> Served:
        """Have new leases decided, and those started whose time or turn has come."""
        return self._insist(_SERVE, None)

    def inquire(self, inquiry: Inquiry) -> dict[str, Estimate]:
        """For those of the leases that are in line or reserved."""
        return self._call(_INQUIRE, inquiry, _TRIES[0] * self._timeout)

    def dry_run(self, request: DryRunRequest) -> DryRunResult:
        return self._call(_DRY_RUN, request, self._timeout)

    def check_rebuild(self, check: RebuildCheck) -> list[Reason]:
        """What the filters hold against the new image on that host."""
        return self._call(_CHECK_REBUILD, check, self._timeout)

    def propose(self, request: PlanRequest) -> Proposal:
        return self._call(_PROPOSE, request, self._timeout)

    def headroom(self) -> Headroom:
        """It may take seconds, so it first learns quickly whether any scheduler listens."""
        try:
            self._call(_PING, None, _TRIES[0] * self._timeout)
        except NoReply:  # a frozen one may have taken it
            self._call(_PING, None, _TRIES[0] * self._timeout)
        return self._call(_HEADROOM, None, self._timeout)

    def _insist(self, method: Method[A, R], argument: A) -> R:
        for share in _TRIES[:-1]:
            with suppress(NoReply):
                return self._call(method, argument, share * self._timeout)
        return self._call(method, argument, _TRIES[-1] * self._timeout)

    def _call(self, method: Method[A, R], argument: A, seconds: float) -> R:
        if self._given_up:
            raise Unavailable("The service is stopping, and no scheduler answers.")
        try:
            return method.call(self._bus, ADDRESS, argument, seconds)
        except NoReply:
            self._given_up = self._stopping
            raise


def listen(
    bus: Bus,
    place: Callable[[Sequence[str]], list[str]],
    dry_run: Callable[[DryRunRequest], DryRunResult],
    check_rebuild: Callable[[RebuildCheck], list[Reason]],
    serve_leases: Callable[[], Served],
    inquire: Callable[[Inquiry], dict[str, Estimate]],
    propose: Callable[[PlanRequest], Proposal],
    headroom: Callable[[], Headroom],
) -> Listener:
    return bus.listen(
        ADDRESS,
        _PLACE.served_by(place)
        | _DRY_RUN.served_by(dry_run)
        | _CHECK_REBUILD.served_by(check_rebuild)
        | _SERVE.served_by(lambda _: serve_leases())
        | _INQUIRE.served_by(inquire)
        | _PROPOSE.served_by(propose)
        | _HEADROOM.served_by(lambda _: headroom())
        | _PING.served_by(lambda _: None),
    )
