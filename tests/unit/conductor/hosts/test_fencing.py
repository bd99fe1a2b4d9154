from contextlib import suppress
from types import SimpleNamespace

import pytest

from conductor.hosts.fencing import Fencer
from hostler.conf import defaults
from hostler.ledger import hosts
from hostler.ledger.backup import holds, restore
from hostler.ledger.hosts import cells, fences, processes
from hostler.model.errors import Unavailable
from hostler.model.hosts import Role
from tests.support import values

CONF = defaults(fencing={"delay": 20, "timeout": 5, "max_hosts": 2})


class Crash(Exception):
    pass


class Fencers:
    """Four hosts, each with its agent, and two conductors that look every 10 s."""

    def __init__(self, ledger):
        self.ledger, self.now, self.runs, self.drained = ledger, 0, [], []
        self.during_command = self.ping = self.before_drain = lambda: None
        ledger.clock = lambda: self.now
        self.speak(*"abcd")
        operations = SimpleNamespace(
            hosts=SimpleNamespace(
                set_forced_down=lambda *a: ledger.write(lambda tx: hosts.set_forced_down(tx, *a))
            ),
            plans=SimpleNamespace(drain=self._drain),
        )
        self.all = [
            Fencer(CONF, ledger, operations, self._fence, lambda: self.ping()) for _ in range(2)
        ]

    def speak(self, *names):
        self.ledger.write(lambda tx: hosts.report(tx, {n: (n, values.inventory()) for n in names}))

    def silence(self, *names):
        self.ledger.write(lambda tx: hosts.mark_unheard(tx, names))

    def until(self, end):
        while self.now < end:
            self.now += 10
            for fencer in self.all:
                with suppress(Crash, Unavailable):
                    fencer.check()

    def states(self):
        with self.ledger.read() as db:
            return {name: fence.state for name, fence in fences.get_all(db).items()}

    def forced_down(self):
        with self.ledger.read() as db:
            return [host.name for host in hosts.get_all(db) if host.forced_down]

    def _fence(self, host):
        self.runs.append((host, self.now))
        return self.during_command()

    def _drain(self, _caller, host, _dry_run, fresh_disk, lose_disks=False):
        self.before_drain()
        assert not lose_disks and not fresh_disk and host in self.forced_down()
        self.drained.append(host)


@pytest.fixture
def fencers(ledger):
    return Fencers(ledger)


def fail_with(error, times=1):
    errors = [error] * times

    def fail():
        if errors:
            raise errors.pop()

    return fail


def test_one_conductor_fences_a_host_that_stays_silent(any_ledger):
    fencers = Fencers(any_ledger)
    fencers.during_command = fencers.all[1].check
    fencers.silence("a")
    fencers.until(200)
    assert (fencers.runs, fencers.drained) == ([("a", 30)], ["a"])


def test_a_host_that_speaks_in_time_or_is_disabled_is_left_alone(fencers):
    fencers.ledger.write(lambda tx: hosts.set_disabled(tx, "b", True))
    fencers.silence("a", "b")
    fencers.until(20)
    fencers.speak("a")
    fencers.until(200)
    assert (fencers.runs, fencers.states()) == ([], {})


def test_a_host_that_died_with_the_database_is_fenced_and_evacuated_after_the_repair(any_ledger):
    fencers, write = Fencers(any_ledger), any_ledger.write
    write(lambda tx: processes.beat(tx, Role.AGENT, "abcd"))
    fencers.until(10)
    write(lambda tx: restore.after_rewind(tx, 0))
    write(lambda tx: processes.beat(tx, Role.AGENT, "bcd"))
    fencers.speak(*"cd")  # b cannot list its guests, but its agent lives
    fencers.until(200)
    assert ([host for host, _ in fencers.runs], fencers.forced_down()) == (["a"], ["a"])
    assert fencers.drained == []  # the ledger may not know where its servers are
    write(lambda tx: (holds.end(tx, "c"), restore.end_recovery(tx)))
    fencers.until(300)
    assert (len(fencers.runs), fencers.drained) == (1, ["a"])


def test_a_failed_command_moves_nothing_and_is_tried_ever_less_often(fencers):
    fencers.during_command = lambda: "It exited with 1."
    fencers.silence("a")
    fencers.until(200)
    assert [at for _, at in fencers.runs] == [30, 50, 90, 170]
    assert (fencers.drained, fencers.forced_down(), fencers.states()) == ([], [], {"a": "failed"})


def test_it_stands_back_from_many_and_gives_the_last_their_whole_delay(fencers):
    fencers.silence("a", "b", "c")
    fencers.until(200)
    assert (fencers.runs, set(fencers.states().values())) == ([], {"withheld"})
    fencers.speak("b", "c")
    fencers.until(300)
    assert fencers.runs == [("a", 230)]


def test_hosts_that_fail_one_after_another_count_together_for_an_hour(fencers):
    for number, name in enumerate("abc", 1):
        fencers.silence(name)
        fencers.until(100 * number)
    assert fencers.drained == ["a", "b"]
    fencers.now = 3600
    fencers.until(3700)
    assert fencers.drained == ["a", "b", "c"]


def test_a_host_in_a_lost_cell_is_not_fenced(fencers):
    fencers.ledger.write(lambda tx: cells.set_cut_off(tx, ["default"], True))
    fencers.silence("a")
    fencers.until(200)
    assert (fencers.runs, fencers.states()) == ([], {"a": "withheld"})


def test_silence_does_not_count_while_the_broker_is_away(fencers):
    fencers.ping = fail_with(Unavailable("No broker."), times=20)
    fencers.silence("a")
    fencers.until(200)
    assert fencers.runs == [("a", 130)]


def test_a_conductor_that_dies_at_either_step_is_succeeded(fencers):
    fencers.during_command, fencers.before_drain = fail_with(Crash()), fail_with(Crash())
    fencers.silence("a")
    fencers.until(300)
    assert (len(fencers.runs), fencers.drained, fencers.states()) == (2, ["a"], {"a": "evacuated"})


def test_the_success_of_a_conductor_that_stood_still_is_not_believed(fencers):
    def stand_still():
        fencers.now += 600
        fencers.speak("a")

    fencers.during_command = stand_still
    fencers.silence("a")
    fencers.until(700)
    assert (fencers.drained, fencers.forced_down()) == ([], [])
