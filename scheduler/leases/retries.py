"""Places a leased server again after its build failed, for what is left of its lease."""

from msgspec.structs import replace

from hostler.ledger.moves import scheduling
from hostler.ledger.session import Transaction
from hostler.model.leases import LeaseState
from hostler.model.servers import Waiting
from scheduler.explain.refusals import Suggestions
from scheduler.leases.cache import held_pieces
from scheduler.leases.context import Context
from scheduler.leases.fitting import INSTANT, seat_of
from scheduler.leases.timeline import FOREVER, Window
from scheduler.placement.batch import Surroundings
from scheduler.placement.commit import record
from scheduler.placement.decisions import Decision, decide


def place_again(tx: Transaction, at: Context, server: Waiting, built_only: bool) -> Decision | None:
    """None if its lease runs no more or its affinity group moves. A conductor comes back to it."""
    lease = at.register.leases.get(server.lease_id or "")
    if lease is None or lease.state not in (LeaseState.RUNNING, LeaseState.VACATING):
        return None
    if lease.state is LeaseState.VACATING and lease.eviction and lease.eviction.requeue:
        return None
    planner, calendar = at.fitter.planner, at.register.calendar
    around = Surroundings(tx, [server.group_id], [server.spec], built_only)
    demand = replace(
        around.demand_of([server]), uncleared=scheduling.uncleared_hosts(tx, server.id)
    )
    if around.unsettled(demand, planner.fleet):
        return None
    ends = lease.eviction.done_by if lease.eviction else lease.ends_at
    # A suspension leaves the disk behind, so that needs its room for good.
    if ends is None or (lease.eviction and not lease.eviction.requeue):
        ends = FOREVER
    with calendar.during(Window(at.now, max(ends, at.now + INSTANT), at_once=True)):
        decision = decide(planner, demand, around.members(demand), Suggestions())
        planner.undo(decision.placed[:])
    record(tx, [([server], decision)])
    tx.touch_leases([lease.id])
    if refusal := decision.refusal:
        at.entries.close(lease, LeaseState.FAILED, refusal.message, refusal.detail)
    else:
        claim = replace(seat_of(decision.placed[0]).claim, server_id=server.id)
        pieces = [*calendar.of_lease(lease.id), *held_pieces(lease, [claim])]
        calendar.change(lease.id, pieces, [claim])
    return decision
