"""As in `guards`, for moves."""

from collections import Counter
from unittest import mock

from msgspec.structs import replace

from compute_agent.tasks.locks import Locks
from conductor.lifecycle.actions import TASKS
from conductor.lifecycle.events import LeaveBehind
from conductor.lifecycle.moves import cleanup, forward, rollback, steps, table
from conductor.moves import confirm_window
from conductor.servers import commands
from hostler.ledger import holdings, leases
from hostler.ledger.servers import leftovers
from hostler.model.allocations import Allocation
from hostler.model.guests import Operation
from hostler.model.servers import Task
from hostler.model.tasks import ResultStatus
from scheduler import moves


def _a_revert_stops_nothing():
    return mock.patch.object(rollback, "halt", rollback.restore)


def _a_copy_is_destroyed_with_its_disks():
    row = TASKS[Task.DISCARDING]._replace(operation=Operation.DESTROY)
    return mock.patch.dict(TASKS, {Task.DISCARDING: row})


def _a_lost_host_is_left_no_command():
    leave_behind = cleanup.leave_behind

    def forget(server, ctx):
        step = leave_behind(server, ctx)
        effects = tuple(each for each in step.effects if not isinstance(each, LeaveBehind))
        return replace(step, effects=effects)

    return mock.patch.object(cleanup, "leave_behind", forget)


def _a_returning_host_is_sent_no_command():
    return mock.patch.multiple(leftovers, on_hosts=lambda *_: [], on_heard_hosts=lambda *_: [])


def _a_stale_guest_is_destroyed_with_its_disks():
    return mock.patch.object(
        cleanup, "LeaveBehind", lambda host, _: LeaveBehind(host, Operation.DESTROY)
    )


def _the_wrong_end_is_cleared():
    def clear(server, ctx):
        return steps.begin_step(server, Task.DISCARDING, server.host, ctx)

    return mock.patch.object(cleanup, "discard", clear)


def _a_returning_host_obeys_old_commands():
    return mock.patch.object(Locks, "void", lambda *_: None)


def _a_live_migration_has_no_deadline():
    transfer_of = commands.CommandBuilder._transfer

    def endless(*arguments):
        transfer = transfer_of(*arguments)
        return transfer and replace(transfer, seconds=1e9, abort=False)

    return mock.patch.object(commands.CommandBuilder, "_transfer", endless)


def _a_resize_settles_no_quota():
    settle = holdings.settle

    def skip_ended_moves(tx, changes, *more):
        kept = [(old, new) for old, new in changes if new.move or not (old.move and new.host)]
        settle(tx, kept, *more)

    return mock.patch.object(holdings, "settle", skip_ended_moves)


def _every_arrival_is_believed():
    row = table._TABLE[Task.ARRIVING]

    def believe(server, result, ctx):
        return row.finished(server, replace(result, status=ResultStatus.DONE), ctx)

    return mock.patch.dict(table._TABLE, {Task.ARRIVING: row._replace(finished=believe)})


def _any_answer_is_for_the_latest_step():
    step = table.step

    def take(server, event, ctx):
        if result := getattr(event, "result", None):
            event = type(event)(replace(result, generation=server.generation))
        return step(server, event, ctx)

    return mock.patch.object(table, "step", take)


def _no_move_heeds_a_lost_host():
    return mock.patch.object(table, "skip_lost_hosts", lambda taken, _: taken)


def _members_move_alone():
    return mock.patch.object(forward, "moves_with_group", lambda _: False)


def _moves_ignore_groups():
    return mock.patch.object(moves, "other_members", lambda *_: Counter())


def _no_window_ends():
    return mock.patch.object(confirm_window, "_due", lambda *_: [])


def _only_the_send_knows_of_a_force():
    transfer_of = commands.CommandBuilder._transfer

    def forgetful(builder, move, operation):
        transfer = transfer_of(builder, move, operation)
        return transfer and replace(transfer, force=move.forced and operation is Operation.SEND)

    return mock.patch.object(commands.CommandBuilder, "_transfer", forgetful)


def _a_resize_in_place_claims_only_its_new_fit():
    def amounts_alone(new, old):
        return replace(new, amounts=new.amounts.at_least(old.amounts))

    return mock.patch.object(Allocation, "at_least", amounts_alone)


def _a_lease_wakes_at_its_own_size():
    return mock.patch.object(leases, "resized_servers", lambda *_: {})


WITHOUT = {
    "own-sizes": _a_lease_wakes_at_its_own_size,
    "former-fits": _a_resize_in_place_claims_only_its_new_fit,
    "forced-pauses": _only_the_send_knows_of_a_force,
    "confirm-windows": _no_window_ends,
    "halts": _a_revert_stops_nothing,
    "discards": _a_copy_is_destroyed_with_its_disks,
    "stale-guests": _a_lost_host_is_left_no_command,
    "returns": _a_returning_host_is_sent_no_command,
    "stale-discards": _a_stale_guest_is_destroyed_with_its_disks,
    "kept-ends": _the_wrong_end_is_cleared,
    "deadlines": _a_live_migration_has_no_deadline,
    "quota-settling": _a_resize_settles_no_quota,
    "whole-arrivals": _every_arrival_is_believed,
    "move-generations": _any_answer_is_for_the_latest_step,
    "void-commands": _a_returning_host_obeys_old_commands,
    "losses": _no_move_heeds_a_lost_host,
    "units": _members_move_alone,
    "move-groups": _moves_ignore_groups,
}
