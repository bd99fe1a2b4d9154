"""Anything may happen to moves in any order, and claims, quota and copies still add up."""

from contextlib import suppress
from random import Random

import pytest

from hostler.model.errors import Conflict, Invalid, NotFound
from hostler.model.guests import Operation, Power
from hostler.model.servers import State
from tests.support.conductors import MEMBER
from tests.unit.conductor.moves.bench import (
    COLD,
    EVACUATION,
    LIVE,
    NAMES,
    RESIZE,
    SMALL,
    TALL,
    WIDE,
    MoveBench,
)


class Walk:
    def __init__(self, bench, seed):
        self.bench, self.random, self.on_their_way = bench, Random(seed), []
        together = bench.group("affinity")
        self.unit = [bench.boot("a", group_id=together) for _ in range(2)]
        self.living = [*self.unit, bench.boot("b"), bench.boot("c")]
        self.weights = {
            self.go_on: 30,
            self.begin: 10,
            self.answer_late: 6,
            self.deliver: 5,
            self.decide: 5,
            self.bring_back: 3,
            self.force_down: 1.5,
            self.wait: 1,
            self.reboot: 1,
            self.shut_down: 0.5,
            self.start: 1,
            self.delete: 0.5,
        }

    def take(self, steps):
        for _ in range(steps):
            (action,) = self.random.choices(list(self.weights), list(self.weights.values()))
            server = self.bench[self.random.choice(self.living)]
            with suppress(Conflict, Invalid, NotFound):
                action(server, self.random.choice(NAMES))
            self.bench.check()

    def go_on(self, server, host):
        for _ in range(self.random.randint(1, 2)):
            self.bench.step(server.id, fail=self.random.random() < 0.15)

    def begin(self, server, host):
        lost = server.host in self.bench.down
        kind = EVACUATION if lost else self.random.choice([COLD, RESIZE, LIVE, LIVE])
        if server.id in self.unit and kind is not RESIZE:
            self.bench.begin_unit(self.unit, kind)
            return
        flavor_id = self.random.choice([SMALL, WIDE, TALL]).id if kind is RESIZE else None
        named = self.random.choice([None, None, host])
        self.bench.begin(server.id, kind, host=named, flavor_id=flavor_id)

    def answer_late(self, server, host):
        if outcome := self.bench.perform(server.id, fail=self.random.random() < 0.15):
            self.on_their_way.append(outcome)

    def deliver(self, server, host):
        """Some come twice."""
        if self.on_their_way:
            self.bench.endpoint.report_result(self.random.choice(self.on_their_way[-4:]))

    def decide(self, server, host):
        if server.state is State.RESIZED:
            moves = self.bench.moves
            self.random.choice([moves.confirm, moves.revert])(MEMBER, server.id)
        elif server.move:
            self.bench.abort(server.id)

    def force_down(self, server, host):
        self.bench.force_down(host)

    def bring_back(self, server, host):
        for name in sorted(self.bench.down)[:1]:
            self.bench.bring_back(name, fail=self.random.random() < 0.3)
        self.bench.clear_leftovers()

    def wait(self, server, host):
        self.bench.wait(1e6)

    def reboot(self, server, host):
        (self.bench.reboot if self.random.random() < 0.7 else self.bench.register)(host)

    def shut_down(self, server, host):
        copy = self.bench.hosts.of(server.id).get(server.host)
        if copy and copy.power is Power.RUNNING:
            self.bench.shut_down_inside(server.id, server.host)

    def start(self, server, host):
        self.bench.act(server.id, Operation.HARD_REBOOT)

    def delete(self, server, host):
        self.bench.act(server.id, Operation.DESTROY)
        if server.id not in self.unit and host not in self.bench.down:
            self.living[self.living.index(server.id)] = self.bench.boot(host)

    def settle(self):
        """Hosts report what they show, as they do whenever it differs from what they last said."""
        bench = self.bench
        bench.run(*bench.ids)
        for host in sorted(bench.down):
            bench.bring_back(host)
        bench.run(*bench.ids)
        for id_ in bench.ids:
            if bench[id_].state is State.RESIZED:
                bench.moves.confirm(MEMBER, id_)
        bench.run(*bench.ids)
        for _ in range(2):  # the first may be answered from a journal
            bench.clear_leftovers()
        for id_ in bench.ids:
            for host in NAMES:
                bench.endpoint.report_power(host, bench.hosts.sighting(host, id_))


@pytest.mark.parametrize(
    "seed", [0, 1, 2, *(pytest.param(n, marks=pytest.mark.slow) for n in range(3, 40))]
)
def test_the_books_add_up_after_every_step(ledger, seed):
    walk = Walk(MoveBench(ledger), seed)
    # A unit is split if a host is lost, or the way back fails, once a member has arrived.
    walk.bench.tolerated = {"affinity-broken"}
    walk.take(300)
    walk.settle()
    assert set(walk.bench.check_at_rest()) <= {"affinity-broken"}
