"""The scheduler's RPC interface."""

from collections.abc import Callable, Sequence
from typing import Any

from hostler.model.decisions import DryRunRequest, DryRunResult, Reason, RebuildCheck
from hostler.model.errors import Unavailable
from hostler.model.hosts import RPC_VERSION
from hostler.model.leases import Estimate, EstimateRequest, Served
from hostler.model.plans import Headroom, PlanRequest, Proposal
from hostler.rpc.bus import Address, Arguments, Bus, Listener, NoReply
from hostler.rpc.interface import Client, Method, remote

ADDRESS = Address("hostler-scheduler", RPC_VERSION, prefetch_one=True)

# The share of the timeout that each try of `place` waits. By default that makes 12 s, to outlast
# a frozen holder of the ledger: a decision that nobody waits for is sent on only by the reconciler.
_TRIES = (0.1, 0.2, 0.3, 0.3, 0.3)


class SchedulerClient(Client):
    def __init__(self, bus: Bus, timeout: float) -> None:
        super().__init__(bus, ADDRESS, timeout)
        self._stopping = self._given_up = False

    def stop_retrying(self) -> None:
        """For a process that stops: once a call goes unanswered, all later ones fail at once."""
        self._stopping = True

    @remote(tries=_TRIES)
    def place(self, server_ids: Sequence[str]) -> list[str]:
        """Have a decision stored for each server that awaits one.

        Returns the servers that await none any more. A batch is bounded in time, so some may be
        left out; ask for those again. Others of the same reservations may be added.

        Asking twice is harmless, so a call that a dead or frozen scheduler took is soon repeated.
        """

    @remote(tries=_TRIES)
    def serve_leases(self) -> Served:
        """Have new leases decided, and those started whose time or turn has come."""

    @remote(tries=[0.1])
    def inquire(self, inquiry: EstimateRequest) -> dict[str, Estimate]:
        """For those of the leases that are in line or reserved."""

    @remote()
    def dry_run(self, request: DryRunRequest) -> DryRunResult:
        """Where such servers would go. Nothing is claimed."""

    @remote()
    def check_rebuild(self, check: RebuildCheck) -> list[Reason]:
        """What the filters hold against the new image on that host."""

    @remote()
    def propose(self, request: PlanRequest) -> Proposal:
        """The moves of a drain or a rebalance."""

    @remote()
    def measure_headroom(self) -> Headroom:
        """Whether the fleet could lose a host or a rack."""

    @remote(tries=[0.1, 0.1])  # a frozen scheduler may have taken the first
    def ping(self) -> None:
        """Shows that messages reach a scheduler."""

    def headroom(self) -> Headroom:
        """It may take seconds, so it first learns quickly whether any scheduler listens."""
        self.ping()
        return self.measure_headroom()

    def _call(self, method: Method, message: Arguments, timeout: float) -> Any:
        if self._given_up:
            raise Unavailable("The service is stopping, and no scheduler answers.")
        try:
            return super()._call(method, message, timeout)
        except NoReply:
            self._given_up = self._stopping
            raise


def listen(bus: Bus, **functions: Callable[..., Any]) -> Listener:
    return bus.listen(ADDRESS, SchedulerClient.handlers(ping=lambda: None, **functions))
