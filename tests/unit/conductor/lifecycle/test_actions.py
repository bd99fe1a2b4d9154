"""The rows of actions and tasks leave nothing to a default."""

from conductor.api.routes import COMPUTE
from conductor.lifecycle import actions, table
from conductor.lifecycle.moves import table as move_table
from hostler.model.guests import Operation
from hostler.model.moves import MoveKind
from hostler.model.servers import State, Task


def test_every_state_task_and_kind_of_move_has_its_row():
    assert actions.STATUSES.keys() == set(State)
    assert actions.TASKS.keys() == set(Task)
    assert actions.MOVES.keys() == set(MoveKind)


def test_every_operation_is_sent_for_some_task():
    assert {row.operation for row in actions.TASKS.values()} == {*Operation, None}


def test_an_action_begins_a_task_that_sends_its_operation():
    for operation, row in actions.ACTIONS.items():
        assert actions.TASKS[row.task].operation is operation


def test_the_result_of_every_command_is_taken():
    sent = {task for task, row in actions.TASKS.items() if row.operation}
    assert table._TABLE.keys() == sent - actions.MOVE_TASKS.keys()
    for task, row in actions.MOVE_TASKS.items():
        assert bool(move_table._TABLE[task].finished) == bool(row.operation)


def test_every_action_has_one_route_and_is_not_called_unsupported():
    served = [route.action for route in COMPUTE.routes]
    for row in (
        *actions.ACTIONS.values(),
        *actions.MOVES.values(),
        actions.CONFIRM,
        actions.REVERT,
        actions.SNAPSHOT,
        actions.BACKUP,
    ):
        assert served.count(row.name) == 1
        assert not any(row.name in words.split() for _, words in COMPUTE.unsupported)
