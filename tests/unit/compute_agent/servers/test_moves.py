"""The steps of a move on two agents, whose commands come twice, late, or across one another."""

import itertools
import random
from contextlib import closing, contextmanager

import pytest
from msgspec.structs import replace

from compute_agent.drivers import Driver, MayHaveLeft
from compute_agent.servers.queries import examine
from hostler.model.guests import HeartbeatReply, Operation, RegistrationReply
from hostler.model.moves import MoveKind, Transfer
from hostler.model.server_groups import Group, GroupCheck, GroupPolicy
from tests.unit.compute_agent.node import INTERVAL, SPEC, ComputeNode, brief, command, raising

COLD, RESIZE, LIVE, EVACUATION = MoveKind
A, B = "host-1", "host-2"
RUNNING, OFF = "running", "off"


def step(host, operation, generation, kind=COLD, source=A, destination=B, **fields):
    flags = {name: fields.pop(name, False) for name in ("abort", "force")}
    move_id = f"to-{destination}"
    transfer = Transfer(kind=kind, move_id=move_id, source=source, destination=destination, **flags)
    usual = {"transfer": None if operation == "stop" else transfer}
    if operation in ("prepare", "arrive", "restore"):
        usual["guest"] = SPEC
    return command(operation, generation, host=host, **usual | fields)


def script(kind, steps, first=2, source=A, destination=B):
    """Each command, with the power that its host must then show."""
    return [
        (step(host, operation, generation, kind, source, destination), power)
        for generation, (host, operation, power) in enumerate(steps, first)
    ]


def live(source, destination, first):
    steps = [(destination, "prepare", None), (source, "send", None)]
    steps += [(destination, "arrive", RUNNING), (source, "discard", None)]
    return script(LIVE, steps, first, source, destination)


def method_for(operation, kind):
    return "send_live" if (operation, kind) == ("send", LIVE) else operation


ACROSS = [(B, "prepare", None), (A, "send", OFF), (B, "arrive", RUNNING)]
IN_PLACE = [(A, "prepare", RUNNING), (A, "send", OFF), (A, "arrive", RUNNING)]
REVERT = [(B, "stop", OFF), (A, "restore", RUNNING), (B, "discard", None)]
# Each with the host on which the guest ends up.
MOVES = {
    "confirmed": (script(COLD, [*ACROSS, (A, "discard", None), (B, "commit", RUNNING)]), B),
    "reverted": (script(RESIZE, ACROSS + REVERT), A),
    "confirmed-in-place": (script(RESIZE, [*IN_PLACE, (A, "commit", RUNNING)], destination=A), A),
    "reverted-in-place": (
        script(RESIZE, [*IN_PLACE, (A, "stop", OFF), (A, "restore", RUNNING)], destination=A),
        A,
    ),
    "live": (live(A, B, 2), B),
    "live-and-back": (live(A, B, 2) + live(B, A, 6), A),
    "evacuated": (script(EVACUATION, [ACROSS[0], ACROSS[2], (A, "discard", None)]), B),
}
every_move = pytest.mark.parametrize("name", MOVES)


class Ends:
    """Two hosts, of which the first has the guest."""

    def __init__(self, folder, seed=0):
        self.nodes = {host: ComputeNode(folder, seed, host).boot() for host in (A, B)}
        self.a, self.b = self.nodes.values()
        self.send(command("build"))

    def send(self, order):
        return self.nodes[order.host].send(order)

    def take(self, steps):
        for order, power in steps:
            assert brief(self.send(order)) == [("a", order.generation, "done", power)]

    def guests(self):
        found = {host: node.hypervisor.guests().get("a") for host, node in self.nodes.items()}
        return {host: power for host, power in found.items() if power}

    def assert_only_on(self, host):
        assert self.guests() == {host: RUNNING}
        assert not any(node.hypervisor.expects("a") for node in self.nodes.values())

    def close(self):
        for node in self.nodes.values():
            node.close()


@pytest.fixture
def ends(tmp_path):
    with closing(Ends(tmp_path)) as made:
        yield made


@contextmanager
def stalling(node, function):
    node.runner.stalled = {function}
    yield
    assert function in node.runner.pending()
    node.runner.stalled = set()


def test_a_paused_guest_stays_paused_through_a_live_migration(ends):
    ends.a.driver.pause("a", 1)
    ends.take((order, power and "paused") for order, power in live(A, B, 2))
    assert ends.guests() == {B: "paused"}


@every_move
def test_a_repeated_step_gets_the_same_answer_and_is_not_taken_again(ends, name):
    steps, last_host = MOVES[name]
    for order, power in steps:
        node = ends.nodes[order.host]
        ends.take([(order, power)])
        first = node.conductor.results[-1:]
        assert bool(first[0].handoff) == (order.operation is Operation.PREPARE)
        assert node.boot().send(order) == node.send(order) == first
        assert order.operation not in node.runner.done
    ends.assert_only_on(last_host)


@every_move
@pytest.mark.parametrize("lose_journal", [False, True], ids=["journal", "no-journal"])
def test_a_move_ends_well_after_a_crash_anywhere_in_each_step(tmp_path, name, lose_journal):
    steps, last_host = MOVES[name]
    for count in itertools.count():
        cut_short = False
        with closing(Ends(tmp_path / str(count))) as ends:
            for order, power in steps:
                node = ends.nodes[order.host]
                crashed, taken = node.runner, node.runner.done.count(order.operation)
                node.agent.perform(order)
                cut_short |= all(crashed.step() for _ in range(count))
                node.boot(lose_journal)
                ends.take([(order, power)])
                if order.operation is Operation.PREPARE:
                    assert node.conductor.results[-1].handoff
                elif power:  # the guest shows that it was done, so it is not started afresh
                    assert (crashed.done + node.runner.done).count(order.operation) == taken + 1
            ends.assert_only_on(last_host)
        if not cut_short:
            break
    assert count > 5


@every_move
@pytest.mark.parametrize("seed", range(4))
def test_late_copies_of_earlier_steps_change_nothing(tmp_path, name, seed):
    chance, (steps, last_host) = random.Random(seed), MOVES[name]
    sent = [command("build")]
    with closing(Ends(tmp_path, seed)) as ends:
        for order, power in steps:
            sent.append(order)
            for each in chance.choices(sent, k=6):
                node = ends.nodes[each.host]
                node.agent.perform(each)
                for _ in range(chance.randrange(6)):
                    node.runner.step()
                    powers = list(ends.guests().values())
                    assert powers
                    assert powers.count(RUNNING) < 2 or name == "evacuated"
                if chance.random() < 0.2:
                    node.boot()
            ends.send(order)
            answers = brief(ends.nodes[order.host].conductor.results)
            assert {each for each in answers if each[1] == order.generation} == {
                ("a", order.generation, "done", power)
            }
        for each in sent:
            ends.send(each)
        ends.assert_only_on(last_host)


def test_a_late_discard_spares_a_guest_that_has_come_back_though_the_journal_is_lost(ends):
    there, back = live(A, B, 2), live(B, A, 6)
    ends.take(there + back[:2])
    assert ends.a.boot(lose_journal=True).send(there[-1][0]) == []
    ends.take(back[2:])
    ends.assert_only_on(A)


def test_a_live_guest_that_carries_its_sends_generation_is_still_sent(ends):
    steps = live(A, B, 2)
    ends.take(steps[:1])
    ends.a.driver.start("a", 3)
    ends.take(steps[1:])
    ends.assert_only_on(B)


@pytest.mark.parametrize("kind", [COLD, LIVE])
@pytest.mark.parametrize("when", ["with it", "after it", "behind another command"])
def test_an_abort_keeps_the_guest_running_where_it_is(ends, kind, when):
    send, abort = (step(A, "send", 4, kind, abort=abort) for abort in (False, True))
    ends.send(step(B, "prepare", 2, kind))
    with stalling(
        ends.a, "start" if when == "behind another command" else method_for("send", kind)
    ):
        if when == "behind another command":
            ends.send(command("start", 3))
        for order in (abort, send) if when == "with it" else (send, abort, send):
            ends.send(order)
    result = ends.a.wait(0)[-1]
    assert brief([result]) == [("a", 4, "failed", RUNNING)]
    assert "aborted" in result.detail
    assert ends.a.boot().send(send) == [result]
    ends.take([(step(B, "discard", 5, kind), None)])
    ends.assert_only_on(A)


@pytest.mark.parametrize("recorded", [False, True])
def test_an_abort_that_comes_too_late_hears_that_the_guest_has_left(ends, recorded):
    ends.take(live(A, B, 2)[:2])
    ends.a.boot(lose_journal=not recorded)
    ends.take([(step(A, "send", 3, LIVE, abort=True), None)])
    assert ends.guests() == {B: RUNNING}


def test_the_abort_of_an_earlier_move_does_not_stop_this_one(ends):
    ends.send(step(B, "prepare", 5, LIVE))
    with stalling(ends.a, "send_live"):
        ends.send(step(A, "send", 6, LIVE))
        ends.send(step(A, "send", 3, LIVE, abort=True))
    assert brief(ends.a.wait(0)) == [("a", 6, "done", None)]


@pytest.mark.parametrize("forces_first", [True, False])
def test_a_late_copy_of_a_send_takes_back_neither_its_force_nor_its_abort(ends, forces_first):
    ends.send(step(B, "prepare", 2, LIVE))
    ends.a.driver.pause("a", 1)  # as an agent that was forcing it left it
    copies = [step(A, "send", 3, LIVE, force=True), step(A, "send", 3, LIVE, abort=True)]
    with stalling(ends.a, "send_live"):
        for order in (*(copies if forces_first else reversed(copies)), step(A, "send", 3, LIVE)):
            ends.send(order)
    assert brief(ends.a.wait(0)) == [("a", 3, "failed", RUNNING)]


def test_a_driver_that_cannot_force_a_migration_sends_the_guest_and_says_so(ends, caplog):
    driver = ends.a.driver
    driver.send = lambda *arguments: polls.extend(arguments[-1]() for _ in range(2))
    polls, order = [], step(A, "send", 3, LIVE, force=True)
    Driver.send_live(driver, "a", 3, order.transfer, lambda: False, lambda: True)
    assert (polls, caplog.text.count("cannot force the migration")) == ([False, False], 1)


def test_a_delete_stops_a_send_and_leaves_nothing_on_either_end(ends):
    ends.send(step(B, "prepare", 2, LIVE))
    with stalling(ends.a, "send_live"):
        ends.send(step(A, "send", 3, LIVE))
        assert ends.send(command("destroy", 4)) == []
    assert brief(ends.a.wait(0)) == [("a", 3, "failed", RUNNING), ("a", 4, "done", None)]
    ends.take([(command("destroy", 5, host=B), None)])
    assert (ends.guests(), ends.b.hypervisor.expects("a")) == ({}, False)


@pytest.mark.parametrize("operation", ["prepare", "arrive"])
def test_a_step_that_its_discard_overtook_makes_nothing(ends, operation):
    ends.take([(step(B, "discard", 4, EVACUATION), None)])
    assert ends.b.boot().send(step(B, operation, 3, EVACUATION)) == []
    ends.assert_only_on(A)


def test_a_discard_waits_for_an_arrival_that_has_begun(ends):
    ends.send(step(B, "prepare", 2, EVACUATION))
    with stalling(ends.b, "arrive"):
        ends.send(step(B, "arrive", 3, EVACUATION))
        assert ends.send(step(B, "discard", 4, EVACUATION)) == []
    assert brief(ends.b.wait(0)) == [("a", 3, "done", RUNNING), ("a", 4, "done", None)]
    ends.assert_only_on(A)


def test_only_steps_that_make_disks_wait_for_a_build_slot(ends):
    ends.take(live(A, B, 2)[:2])
    with stalling(ends.b, "spawn"):
        ends.b.send(*(command("build", 1, name, B) for name in "xy"))
        waiting = [
            step(B, operation, 2, EVACUATION, server_id=operation)
            for operation in ("prepare", "arrive")
        ]
        assert ends.b.send(*waiting) == []
        ends.take(live(A, B, 2)[2:])
        discard = step(B, "discard", 3, server_id="prepare")
        assert brief(ends.send(discard)) == [("prepare", 3, "done", None)]
    assert {each.server_id for each in ends.b.wait(0)} == {"x", "y", "arrive"}
    assert not ends.b.hypervisor.expects("prepare")


@pytest.mark.parametrize("kind", [COLD, LIVE, EVACUATION])
def test_a_host_that_has_a_copy_already_neither_prepares_nor_removes_it(ends, kind):
    ends.b.hypervisor.plant("a")
    [result] = ends.send(step(B, "prepare", 2, kind))
    assert (result.status, result.power, result.handoff) == ("failed", RUNNING, None)
    assert not ends.b.hypervisor.expects("a")


def test_the_late_check_turns_a_move_away_before_anything_is_prepared(ends):
    group = Group(id="g", name="g", project_id="p", user_id="u", policy=GroupPolicy.ANTI_AFFINITY)
    ends.b.conductor.check = GroupCheck(group=group, members=("a", "other"), peers=())
    ends.b.hypervisor.plant("other")
    [result] = ends.send(step(B, "prepare", 2, in_hard_group=True))
    assert (result.status, result.named_hosts) == ("declined", (B,))
    assert result.message.startswith("Move of instance a was re-scheduled: Anti-affinity")
    ends.assert_only_on(A)


@every_move
def test_a_step_that_fails_removes_nothing_and_tells_the_owner_no_secret(tmp_path, name):
    steps, _ = MOVES[name]
    for number, (order, _) in enumerate(steps):
        with closing(Ends(tmp_path / str(number))) as ends:
            ends.take(steps[:number])
            before = ends.guests()
            method = method_for(order.operation, order.transfer and order.transfer.kind)
            setattr(ends.nodes[order.host].driver, method, raising(OSError("/srv is full")))
            [result] = ends.send(order)
            assert (result.status, result.power) == ("failed", before.get(order.host))
            assert ("/srv" in result.message, "/srv" in result.detail) == (False, True)
            assert ends.guests() == before


@pytest.mark.parametrize(("power", "result"), [("paused", "unsure"), (RUNNING, "failed")])
def test_a_send_is_unsure_of_a_guest_that_may_have_left_unless_it_runs_here(ends, power, result):
    ends.a.driver.send_live = raising(MayHaveLeft("The destination cannot be asked."))
    ends.a.hypervisor.set_power("a", power)
    assert brief(ends.send(step(A, "send", 2, LIVE))) == [("a", 2, result, power)]


@pytest.mark.parametrize(
    ("host", "operation", "kind", "power"),
    [(A, "send", LIVE, RUNNING), (A, "discard", COLD, RUNNING), (B, "arrive", COLD, None)],
)
def test_a_driver_is_not_believed_against_its_hypervisor(ends, host, operation, kind, power):
    setattr(ends.nodes[host].driver, method_for(operation, kind), lambda *_: None)
    assert brief(ends.send(step(host, operation, 2, kind))) == [("a", 2, "failed", power)]


@pytest.mark.parametrize(
    "order",
    [
        step(A, "send", 2, transfer=None),
        step(A, "restore", 2, guest=None),
        step(B, "prepare", 2, guest=None),
        step(B, "arrive", 2),
        step(B, "arrive", 2, LIVE),
        step(B, "send", 2, LIVE, source=B, destination="host-3"),
        step(B, "commit", 2),
    ],
    ids=lambda order: order.operation,
)
def test_a_step_that_makes_no_sense_fails(ends, order):
    assert [result.status for result in ends.send(order)] == ["failed"]
    ends.assert_only_on(A)


def test_a_guest_that_was_off_stays_off_on_both_ends(ends):
    steps = [
        (replace(order, stay_off=True), power and OFF) for order, power in MOVES["reverted"][0]
    ]
    ends.take([(command("stop", 2), OFF)])
    ends.take([(replace(order, generation=order.generation + 1), power) for order, power in steps])
    assert ends.guests() == {A: OFF}


def test_a_repair_does_not_take_a_guest_that_has_left_for_destroyed(ends):
    def destroyed():
        return examine({A: ends.a.driver}, ends.a.journal, A, ["a"])["a"].destroyed

    for each in live(A, B, 2):
        ends.take([each])
        assert not destroyed()
    ends.send(command("destroy", 9))
    assert destroyed()


def test_a_guest_that_has_left_is_not_reported_as_lost(ends):
    ends.take(live(A, B, 2))
    for node in ends.nodes.values():
        node.wait(INTERVAL)
        assert node.conductor.reports == []


def return_after_an_evacuation(node, *queued):
    """The conductor answers its registration only once the broker has delivered `queued`."""
    node.hypervisor.set_power("a", OFF)
    node.conductor.registration_reply = RegistrationReply(destroy=(command("discard", 5),))
    node.conductor.silent = {"register"}
    assert node.boot().send(*queued) == []
    node.conductor.silent = set()


def test_a_host_that_returns_discards_its_stale_guest_before_anything_else(node):
    node.send(command("build"))
    return_after_an_evacuation(node, command("start", 2), command("build", 1, "new"))
    assert brief(node.wait(INTERVAL)) == [("a", 5, "done", None), ("new", 1, "done", RUNNING)]
    # A destroy would take shared disks from under the evacuated guest.
    assert not {"start", "destroy"} & set(node.runner.done)
    assert node.boot().send(command("start", 2), command("build")) == []
    assert node.hypervisor.guests() == {"new": RUNNING}


@pytest.mark.parametrize("broken", ["driver.discard", "driver.guest", "journal.put"])
def test_a_stale_guest_that_cannot_be_discarded_yet_is_not_started(node, broken):
    node.send(command("build"))
    return_after_an_evacuation(node)
    owner, method = broken.split(".")
    node.hypervisor.fail("discard")
    setattr(getattr(node, owner), method, raising(OSError("broken")))
    node.wait(INTERVAL)
    delattr(getattr(node, owner), method)
    assert node.send(command("start", 2)) == []
    assert node.hypervisor.guests() == {"a": OFF}
    node.hypervisor.mend()
    assert brief(node.send(command("discard", 6))) == [("a", 6, "done", None)]


def test_a_discard_that_a_restored_ledger_has_forgotten_holds_no_command_back(node):
    node.send(command("build"))
    node.driver.discard, node.journal.put = lambda _: None, raising(OSError("broken"))
    assert node.send(command("discard", 5)) == []
    del node.journal.put
    node.conductor.heartbeat_reply = HeartbeatReply(register_again=True)
    node.wait(INTERVAL)
    assert brief(node.send(command("stop", 2))) == [("a", 2, "done", OFF)]


def test_a_send_that_a_delete_aborted_stays_aborted_for_a_copy_that_outlives_it(ends):
    checks = []
    ends.a.driver.send = send = lambda *arguments: checks.append(arguments[-1])
    ends.a.runner.stalled = {send.__name__}
    ends.a.send(step(A, "send", 2))
    ends.a.send(command("destroy", 3))
    ends.a.runner.stalled = set()
    assert len(ends.a.wait(0)) == 2
    assert [aborted() for aborted in checks] == [True]
