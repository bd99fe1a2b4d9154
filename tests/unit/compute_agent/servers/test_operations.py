import pytest
from msgspec.structs import replace

from compute_agent.drivers import Guest, Nic
from compute_agent.servers import operations
from compute_agent.servers.power_reports import report_of
from compute_agent.tasks.commands import Action, decide
from compute_agent.tasks.locks import Lock
from hostler.model.guests import Operation, Power, ServerResult
from hostler.model.moves import MoveKind, Transfer
from hostler.model.tasks import ResultStatus
from tests.unit.compute_agent.node import SPEC, command

CALL = "the operation's own method of the driver"
NIC = Nic(network_id="n", mac="fa:16:3e:00:00:01")
TRANSFER = Transfer(kind=MoveKind.COLD, move_id="m", source="a", destination="b")


def state(recorded, applied):
    record = recorded and ServerResult(
        host="h", server_id="a", generation=recorded, status=ResultStatus.DONE, power=None
    )
    return record, None if applied is None else Guest(Power.RUNNING, applied)


def what_follows(record, guest, order):
    if (action := decide(record, guest, order)) is not Action.PERFORM:
        return action.name
    if operations.is_done(order, guest):
        return "CONFIRM"
    if guest is None and operations.needs_a_guest(order):
        return "REPORT_MISSING"
    return operations.driver_call(_Names(), order, None, Lock(order.key, order), "upload").function


class _Names:
    """A driver whose methods are their names."""

    def __getattr__(self, name):
        return name


@pytest.mark.parametrize(
    ("recorded", "applied", "build", "destroy", "power"),
    [
        (None, None, CALL, CALL, "REPORT_MISSING"),
        (None, 0, CALL, CALL, CALL),
        (4, None, CALL, CALL, "REPORT_MISSING"),
        (4, 4, CALL, CALL, CALL),
        (None, 5, "CONFIRM", CALL, "CONFIRM"),
        (4, 5, "CONFIRM", CALL, "CONFIRM"),
        (5, None, "REPEAT", "REPEAT", "REPEAT"),
        (5, 5, "REPEAT", CALL, "REPEAT"),
        (6, None, "IGNORE", "IGNORE", "IGNORE"),
        (6, 5, "IGNORE", "IGNORE", "IGNORE"),
        (None, 6, "IGNORE", "IGNORE", "IGNORE"),
        (5, 6, "IGNORE", "IGNORE", "IGNORE"),
    ],
)
def test_a_command_of_generation_5(recorded, applied, build, destroy, power):
    expected = {
        **dict.fromkeys(("build", "rebuild", "send", "arrive", "restore"), build),
        "prepare": build.replace("CONFIRM", CALL),
        **dict.fromkeys(("destroy", "discard"), destroy),
    }
    for operation in Operation:
        method = {"build": "spawn", "hard-reboot": "reboot"}.get(operation, operation.name.lower())
        order = command(operation, 5, guest=SPEC, transfer=TRANSFER, nic=NIC)
        found = what_follows(*state(recorded, applied), order)
        assert found == expected.get(operation, power).replace(CALL, method), operation


def test_an_unknown_operation_reaches_no_driver():
    with pytest.raises(AssertionError):
        operations.driver_call(_Names(), replace(command("stop"), operation="melt"), None, None)


def test_a_failed_destroy_is_tried_again_only_under_a_new_generation():
    failed = ServerResult(
        host="h", server_id="a", generation=5, status=ResultStatus.FAILED, power=Power.OFF
    )
    guest = Guest(Power.OFF, 4)
    assert decide(failed, guest, command("destroy", 5)) is Action.REPEAT
    assert decide(failed, guest, command("destroy", 6)) is Action.PERFORM


@pytest.mark.parametrize(
    ("recorded", "applied", "expected"), [(None, 3, 0), (3, 3, 3), (3, None, 3), (3, 4, 0)]
)
def test_a_power_report_names_only_a_generation_that_the_journal_knows(recorded, applied, expected):
    record, guest = state(recorded, applied)
    assert report_of("a", guest, record).generation == expected
