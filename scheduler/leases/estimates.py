"""What waiting leases can expect. Only a booked start is a promise."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack

from msgspec.structs import replace

from hostler.model.leases import IN_LINE, Estimate, Lease, LeaseState
from scheduler.explain.refusals import bare_message
from scheduler.leases.cache import LeaseCache
from scheduler.leases.fitting import Fitter, Slot, run_from
from scheduler.leases.plan import LeaseContext
from scheduler.leases.queue import FairShare


def of_leases(ctx: LeaseContext, ids: Collection[str]) -> dict[str, Estimate]:
    """Starts are estimated by booking the queue in its order, for as far as there is time."""
    cache, calendar, fitter, found = ctx.cache, ctx.calendar, ctx.fitter, {}
    for id_ in cache.in_state[LeaseState.RESERVED].keys() & set(ids):
        lease = cache.leases[id_]
        found[id_] = Estimate(expected_start=lease.terms.start, firm=not lease.at_risk)
    wanted = {i for i in ids if i in cache.leases and cache.leases[i].state in IN_LINE}
    with ExitStack() as supposed:
        not_before, foreseeable = fitter.now, True
        for position, lease in enumerate(_queue(cache, FairShare(ctx)) if wanted else (), 1):
            calendar.pause()
            booked = calendar.bookings_of(lease.id)
            start = booked[0].start if booked else None
            if not booked and foreseeable and ctx.in_time() and (slot := _slot(fitter, lease)):
                start, held = slot.window.start, calendar.claims_of(lease.id)
                supposed.enter_context(
                    calendar.supposing({lease.id: held + slot.entries(lease.id)})
                )
            if start is None:
                foreseeable &= ctx.options.backfill and (lease.holds_until or 0.0) <= fitter.now
            else:
                start = max(start, not_before)
                not_before = not_before if ctx.options.backfill else start
            if lease.id in wanted:
                found[lease.id] = Estimate(
                    position=position, expected_start=start, firm=bool(booked)
                )
                wanted.remove(lease.id)
                if not wanted:
                    break
    return found


def explained(fitter: Fitter, lease: Lease, estimate: Estimate) -> Estimate:
    if lease.state is LeaseState.RESERVED:
        early = fitter.now < (lease.terms.start or 0.0)
        usual = "It waits for its start." if early else "It waits for earlier guests to go."
        return replace(estimate, waits_for=lease.fault.message if lease.fault else usual)
    window, shortage = run_from(lease, fitter.now, at_once=True), None
    disks = [entry.claim for entry in fitter.calendar.claims_of(lease.id)]
    with fitter.set_aside(lease):
        if fitter.place(lease, window):
            sentence = "There is room for it, but it would delay the head of the queue."
        elif not fitter.calendar.are_well(disks, even_if_disabled=True):
            sentence = "It waits for a host that keeps its disk and is down."
        elif lease.state is LeaseState.SUSPENDED:
            flavor = lease.spec.flavor
            cpus = flavor.amounts.cpu_milli / 1000
            sentence = (
                f"It waits for {cpus:g} vCPU{'' if cpus == 1 else 's'} and {flavor.memory_mb} "
                "MiB for each server, on the host that keeps its disk."
            )
        else:
            shortage = fitter.refusal(lease, window, lambda: False)
            sentence = f"It waits for room. {bare_message(shortage) if shortage else ''}".strip()
    if ahead := (estimate.position or 1) - 1:
        sentence += f" {ahead} {'lease is' if ahead == 1 else 'leases are'} ahead of it."
    return replace(estimate, waits_for=sentence, shortage=shortage)


def _queue(cache: LeaseCache, shares: FairShare) -> Iterator[Lease]:
    """In the order in which they would start, if no other lease ended meanwhile."""

    def queue_of(project_id: str) -> Iterator[Lease]:
        ids = (id_ for _, id_ in cache.queues.by_project[project_id])
        return (cache.leases[id_] for id_ in ids if id_ not in cache.with_slot)

    for lease in (cache.leases[id_] for id_ in sorted(cache.with_slot)):
        shares.rank(lease)
        shares.charge(lease)
        yield lease
    for lease in shares.in_turn({each: queue_of(each) for each in cache.queues.by_project}):
        shares.charge(lease)
        yield lease


def _slot(fitter: Fitter, lease: Lease) -> Slot | None:
    window = run_from(lease, fitter.now, at_once=True)
    with fitter.working_on(lease):
        placed = fitter.place(lease, window)
        return Slot(window, placed) if placed else fitter.earliest(lease)
