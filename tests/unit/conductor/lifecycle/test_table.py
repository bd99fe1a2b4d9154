import pytest
from msgspec.structs import replace

from conductor.lifecycle.events import (
    CommandFinished,
    Context,
    CountBuild,
    HostForcedDown,
    LeaveBehind,
    PowerReported,
    RecordGuest,
    ReleaseClaim,
    Requested,
    TimedOut,
    Transition,
)
from conductor.lifecycle.table import step
from hostler.model.errors import Conflict, NotFound
from hostler.model.guests import Operation, Power, PowerReport, ServerResult
from hostler.model.identity import Caller
from hostler.model.servers import Retry, State, Task
from hostler.model.tasks import ResultStatus
from tests.support import values

AT = Context(now=100.0, max_attempts=3)
CALLER = Caller("user", "project", frozenset({"member"}), "req-next")
SCHEDULING = values.server()
SPAWNING = replace(SCHEDULING, task=Task.SPAWNING, host="a", generation=1)


def answer(server, status=ResultStatus.DONE, power=Power.RUNNING, **fields):
    fields = {"host": server.host, "generation": server.generation} | fields
    result = ServerResult(server_id=server.id, status=status, power=power, **fields)
    return step(server, CommandFinished(result), AT)


def ask(server, operation, at=AT):
    return step(server, Requested(operation, CALLER), at)


ACTIVE = answer(SPAWNING).server
STOPPED = answer(ask(ACTIVE, Operation.STOP).server, power=Power.OFF).server


def test_a_build_ends_active():
    assert (ACTIVE.state, ACTIVE.task, ACTIVE.launched_at) == (State.ACTIVE, None, 100.0)
    assert {RecordGuest("a", Power.RUNNING), CountBuild("a", True)} < set(answer(SPAWNING).effects)


@pytest.mark.parametrize("stale", [{"generation": 0}, {"generation": 2}, {"host": "b"}])
def test_an_answer_to_another_command_changes_nothing(stale):
    assert answer(SPAWNING, **stale) == Transition(SPAWNING)


def test_a_repeated_answer_changes_nothing():
    assert answer(ACTIVE).server is ACTIVE


@pytest.mark.parametrize(
    ("result", "penalised"), [(ResultStatus.FAILED, True), (ResultStatus.DECLINED, False)]
)
def test_a_failed_build_is_placed_afresh_and_keeps_its_quota(result, penalised):
    after = answer(SPAWNING, result, None, message="why", named_hosts=("b",))
    server = after.server
    assert (server.task, server.host, server.holds_quota) == (Task.SCHEDULING, None, True)
    assert server.retry == Retry(failed_hosts=("a",), named_hosts=("b",), last_failure="why")
    assert ReleaseClaim("a") in after.effects
    assert (CountBuild("a", False) in after.effects) is penalised


def test_the_last_attempt_ends_in_error_and_holds_nothing():
    third = replace(SPAWNING, retry=Retry(failed_hosts=("x", "y"), named_hosts=(), last_failure=""))
    after = answer(third, ResultStatus.FAILED, None, message="No luck. " * 50)
    server = after.server
    assert (server.state, server.task, server.holds_quota) == (State.ERROR, None, False)
    assert server.fault.message.startswith("Exceeded maximum number of retries. Attempt 3 of 3")
    assert len(server.fault.message) == 255
    assert ReleaseClaim("a") in after.effects


@pytest.mark.parametrize(
    "given_up",
    [step(SPAWNING, TimedOut(), AT), answer(SPAWNING, ResultStatus.FAILED, Power.CRASHED)],
    ids=["silent host", "guest left behind"],
)
def test_a_claim_is_held_until_the_guest_is_known_to_be_gone(given_up):
    server = given_up.server
    assert (server.state, server.task, server.host) == (State.ERROR, Task.ABANDONING, "a")
    assert ReleaseClaim("a") not in given_up.effects
    assert answer(server, generation=1).server is server
    gone = answer(server, power=None)
    assert (gone.server.state, gone.server.holds_quota) == (State.ERROR, False)
    assert ReleaseClaim("a") in gone.effects


def test_an_unplaced_server_is_deleted_at_once():
    server = ask(replace(SCHEDULING, group_id="group"), Operation.DESTROY).server
    assert (server.state, server.task, server.group_id) == (State.DELETED, None, None)
    with pytest.raises(NotFound):
        ask(server, Operation.DESTROY)


@pytest.mark.parametrize(
    "server", [SPAWNING, ACTIVE, STOPPED, ask(ACTIVE, Operation.REBOOT).server]
)
def test_a_delete_supersedes_any_task_and_waits_for_the_host(server):
    deleting = ask(server, Operation.DESTROY).server
    assert (deleting.task, deleting.generation) == (Task.DELETING, server.generation + 1)
    assert (
        ask(deleting, Operation.DESTROY) == step(deleting, TimedOut(), AT) == Transition(deleting)
    )
    assert answer(deleting, power=None).server.state is State.DELETED


def test_a_failed_delete_keeps_the_claim_and_can_be_tried_again():
    stuck = answer(ask(ACTIVE, Operation.DESTROY).server, ResultStatus.FAILED, message="stuck")
    assert (stuck.server.state, stuck.server.host) == (State.ERROR, "a")
    assert ReleaseClaim("a") not in stuck.effects
    assert ask(stuck.server, Operation.DESTROY).server.task is Task.DELETING


@pytest.mark.parametrize(
    ("after", "state"),
    [
        (ask(ACTIVE, Operation.DESTROY, replace(AT, lost={"a"})), State.DELETED),
        (step(ask(ACTIVE, Operation.DESTROY).server, HostForcedDown(), AT), State.DELETED),
        (step(SPAWNING, HostForcedDown(), AT), State.ERROR),
    ],
)
def test_a_forced_down_host_is_not_waited_for(after, state):
    assert (after.server.state, after.server.task, after.server.generation) == (state, None, 2)
    assert {ReleaseClaim("a"), LeaveBehind("a")} < set(after.effects)


@pytest.mark.parametrize(
    ("server", "operation"),
    [
        (ACTIVE, Operation.START),
        (STOPPED, Operation.STOP),
        (STOPPED, Operation.REBOOT),
        (SPAWNING, Operation.HARD_REBOOT),
        (ask(ACTIVE, Operation.DESTROY).server, Operation.HARD_REBOOT),
        (replace(SCHEDULING, state=State.ERROR, task=None), Operation.HARD_REBOOT),
    ],
)
def test_a_power_request_must_suit_the_state(server, operation):
    with pytest.raises(Conflict):
        ask(server, operation)


def test_a_late_answer_to_a_timed_out_stop_is_believed():
    given_up = step(ask(ACTIVE, Operation.STOP).server, TimedOut(), AT).server
    assert (given_up.state, given_up.task) == (State.ACTIVE, None)
    assert answer(given_up, power=Power.OFF).server.state is State.STOPPED


@pytest.mark.parametrize(
    ("power", "state"),
    [(Power.OFF, State.STOPPED), (Power.CRASHED, State.STOPPED), (None, State.ACTIVE)],
)
def test_a_server_follows_its_guest(power, state):
    server = step(ACTIVE, PowerReported("a", PowerReport(ACTIVE.id, power, 1)), AT).server
    assert (server.state, server.power, server.host) == (state, power, "a")


def test_a_guest_on_another_host_is_only_recorded():
    after = step(ACTIVE, PowerReported("b", PowerReport(ACTIVE.id, Power.OFF, 0)), AT)
    assert after == Transition(ACTIVE, (RecordGuest("b", Power.OFF),))


@pytest.mark.parametrize(
    ("task", "said"), [(Task.REQUEUEING, "requeueing"), (Task.AUTOSTARTING, "autostarting")]
)
def test_a_refusal_names_a_task_as_the_docs_do(task, said):
    with pytest.raises(Conflict, match=f"while it is {said}"):
        ask(replace(ACTIVE, task=task), Operation.PAUSE)
