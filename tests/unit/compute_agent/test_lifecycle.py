import pytest

from compute_agent.drivers import Guest
from compute_agent.servers.lifecycle import Action, decide, finished_generation
from hostler.model.guests import Operation, Power, ResultStatus, ServerResult
from tests.unit.compute_agent.rig import command


def state(recorded, applied):
    record = recorded and ServerResult(
        host="h", server_id="a", generation=recorded, status=ResultStatus.DONE, power=None
    )
    return record, None if applied is None else Guest(Power.RUNNING, applied)


@pytest.mark.parametrize(
    ("recorded", "applied", "build", "destroy", "power"),
    [
        (None, None, "BUILD", "DESTROY", "REPORT_MISSING"),
        (None, 0, "BUILD", "DESTROY", "CHANGE_POWER"),
        (4, None, "BUILD", "DESTROY", "REPORT_MISSING"),
        (4, 4, "BUILD", "DESTROY", "CHANGE_POWER"),
        (None, 5, "CONFIRM", "DESTROY", "CONFIRM"),
        (4, 5, "CONFIRM", "DESTROY", "CONFIRM"),
        (5, None, "REPEAT", "REPEAT", "REPEAT"),
        (5, 5, "REPEAT", "DESTROY", "REPEAT"),
        (6, None, "IGNORE", "IGNORE", "IGNORE"),
        (6, 5, "IGNORE", "IGNORE", "IGNORE"),
        (None, 6, "IGNORE", "IGNORE", "IGNORE"),
        (5, 6, "IGNORE", "IGNORE", "IGNORE"),
    ],
)
def test_a_command_of_generation_5(recorded, applied, build, destroy, power):
    move = build.replace("BUILD", "MOVE")
    actions = {
        Operation.SPAWN: build,
        Operation.REBUILD: build.replace("BUILD", "REBUILD"),
        Operation.PREPARE: move.replace("CONFIRM", "MOVE"),
        Operation.COMMIT: power.replace("CHANGE_POWER", "MOVE"),
        **dict.fromkeys((Operation.SEND, Operation.ARRIVE, Operation.RESTORE), move),
        **dict.fromkeys((Operation.DESTROY, Operation.DISCARD), destroy),
    }
    for operation in Operation:
        expected = actions.get(operation, power)
        assert decide(*state(recorded, applied), command(operation, 5)) is Action[expected]


def test_a_failed_destroy_is_tried_again_only_under_a_new_generation():
    failed = ServerResult(
        host="h", server_id="a", generation=5, status=ResultStatus.FAILED, power=Power.OFF
    )
    guest = Guest(Power.OFF, 4)
    assert decide(failed, guest, command("destroy", 5)) is Action.REPEAT
    assert decide(failed, guest, command("destroy", 6)) is Action.DESTROY


@pytest.mark.parametrize(
    ("recorded", "applied", "expected"), [(None, 3, 0), (3, 3, 3), (3, None, 3), (3, 4, 0)]
)
def test_a_sighting_names_only_a_generation_that_the_journal_knows(recorded, applied, expected):
    assert finished_generation(*state(recorded, applied)) == expected
