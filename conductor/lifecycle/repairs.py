"""The changes by which a repair has a server's row follow its guest.

The repair judges what is safe, and sees to claims and addresses.
"""

import uuid

from msgspec.structs import replace

from conductor.lifecycle import common, extra_disk, shelving
from conductor.lifecycle.events import Transition
from conductor.lifecycle.moves import steps
from conductor.lifecycle.writes import Writes
from hostler.ledger import servers
from hostler.ledger.servers import state_changes
from hostler.ledger.session import Transaction
from hostler.model.guests import Power
from hostler.model.identity import Caller
from hostler.model.moves import MoveStatus
from hostler.model.recovery import GuestDetails, generation_after
from hostler.model.servers import (
    SHELVED_STATES,
    Action,
    ActionEvent,
    Fault,
    Labels,
    Rescue,
    Server,
    Spec,
    State,
)

_LOST_BUILD = "The build did not end, and no host has a guest for it."
_OVERTAKEN = "A repair found its guest on neither end of the move."


def adopt(
    tx: Transaction, server: Server, host: str, guest: GuestDetails, suspended: bool, by: Caller
) -> Server:
    """Its owner is charged even past a limit, since the guest exists."""
    adopted = replace(
        server,
        host=host,
        holds_quota=True,
        extra_disk_mb=None,  # the repair has claimed its flavor
        machine=server.machine or guest.machine,
        launched_at=server.launched_at or tx.now,
        generation=max(server.generation, guest.generation) + 1,
    )
    if server.host is None:  # other hosts may remember earlier attempts
        adopted = replace(adopted, generation=generation_after(adopted.generation, tx.now))
    if server.host != host:
        adopted = steps.forget_unrestored(adopted, guest.power)
    if server.host is None or server.state in (State.BUILDING, State.SUSPENDED, *SHELVED_STATES):
        adopted = replace(adopted, state=State.ACTIVE, fault=None)
    adopted = common.with_power(adopted, guest.power, State.SUSPENDED if suspended else None)
    return _store(tx, server, adopted, by)


def requeue(tx: Transaction, server: Server, by: Caller) -> None:
    """It has no guest, and keeps its quota and addresses for its lease."""
    generation = generation_after(server.generation + 1, tx.now)
    _store(tx, server, replace(server, host=None, power=None, generation=generation), by)


def release(tx: Transaction, server: Server, by: Caller) -> None:
    """It has no guest, and will never have one."""
    emptied = common.without_claim(server)
    if server.state is State.BUILDING:
        emptied = replace(emptied, state=State.ERROR, fault=Fault(message=_LOST_BUILD, at=tx.now))
    _store(tx, server, emptied, by)


def mark_offloaded(tx: Transaction, server: Server, by: Caller) -> None:
    """It has no guest, and its images are whole. Its last host may remember later commands."""
    generation = generation_after(server.generation, tx.now)
    left = replace(server, state=State.SHELVED_OFFLOADED, host=None, power=None)
    _store(tx, server, replace(left, generation=generation), by)


def mark_deleted(tx: Transaction, server: Server, by: Caller) -> None:
    emptied = common.without_claim(server)
    _store(tx, server, replace(emptied, state=State.DELETED, deleted_at=tx.now), by)


def record_rebuild(
    tx: Transaction, server: Server, spec: Spec, power: Power | None, by: Caller
) -> None:
    """Its segments follow its NICs. The guest's spec may lag an attach or a detach."""
    spec = replace(spec, networks=server.spec.networks)
    _store(tx, server, steps.forget_unrestored(replace(server, spec=spec, rebuild=None), power), by)


def record_rescue(
    tx: Transaction, server: Server, rescue: Rescue | None, power: Power | None, by: Caller
) -> Server:
    state = State.ACTIVE if server.state is State.RESCUED else server.state
    return _store(tx, server, common.with_power(replace(server, rescue=rescue), power, state), by)


def record_resize(
    tx: Transaction, server: Server, spec: Spec, labels: Labels, power: Power | None
) -> Server:
    """From the guest's spec and labels, it takes what comes and goes with a flavor."""
    spec = replace(server.spec, flavor=spec.flavor, needs=spec.needs)
    labels = replace(server.labels, auto_disk_config=labels.auto_disk_config)
    resized = steps.forget_unrestored(
        replace(server, spec=spec, labels=labels, extra_disk_mb=None), power
    )
    return _write(tx, server, Transition(resized))


def restart_usage(tx: Transaction, server: Server) -> None:
    """Saving it is enough to have its period of usage follow what it holds."""
    _write(tx, server, Transition(replace(server, updated_at=tx.now)))


def end_move(tx: Transaction, server: Server, status: MoveStatus) -> Server:
    fault = Fault(message=_OVERTAKEN, at=tx.now) if status is MoveStatus.ERROR else None
    return state_changes.drop_moves(tx, [server], status, fault)[0]


def _store(tx: Transaction, before: Server, after: Server, by: Caller) -> Server:
    # One repair may come to a server twice, and a history has one line for each request.
    request_id = f"req-{uuid.uuid4()}"
    line = ActionEvent.accepted(after.id, Action.REPAIR, request_id, tx.now, by)
    after = replace(shelving.tidied(after), request_id=request_id, updated_at=tx.now)
    return _write(tx, before, Transition(after, (line,)))


def _write(tx: Transaction, before: Server, transition: Transition) -> Server:
    writes = Writes()
    writes.add(before, replace(transition, server=extra_disk.settled(before, transition.server)))
    writes.store(tx)
    # As stored, since saving may begin a period of usage, and a repair may save it again.
    return servers.get_many(tx, [before.id])[before.id]
