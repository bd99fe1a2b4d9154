"""Anything may happen to moves in any order, and claims, quota and copies still add up."""

from contextlib import suppress
from functools import partial
from random import Random

import pytest

from hostler.model.errors import Conflict, Invalid, NotFound
from hostler.model.guests import Operation, Power
from hostler.model.servers import State
from tests.support.manual import MEMBER, add_group, get_server
from tests.unit.conductor.moves.steps import (
    COLD,
    EVACUATION,
    LIVE,
    NAMES,
    RESIZE,
    SMALL,
    TALL,
    WIDE,
    abort,
    begin_group_move,
    begin_move,
    boot,
    bring_back,
    check_at_rest,
    check_invariants,
    clear_leftovers,
    cloud_for_moves,
    force_down,
    perform,
    reboot_host,
    register_with_guests,
    request_action,
    run_all,
    shut_down_inside,
    take_step,
    time_passes,
)


class Walk:
    def __init__(self, cloud, seed):
        self.cloud, self.random, self.on_their_way = cloud, Random(seed), []
        together = add_group(cloud, "affinity")
        self.group = [boot(cloud, "a", group_id=together) for _ in range(2)]
        self.living = [*self.group, boot(cloud, "b"), boot(cloud, "c")]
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
            server = get_server(self.cloud, self.random.choice(self.living))
            with suppress(Conflict, Invalid, NotFound):
                action(server, self.random.choice(NAMES))
            check_invariants(self.cloud)

    def go_on(self, server, host):
        for _ in range(self.random.randint(1, 2)):
            take_step(self.cloud, server.id, fail=self.random.random() < 0.15)

    def begin(self, server, host):
        lost = server.host in self.cloud.agents.down
        kind = EVACUATION if lost else self.random.choice([COLD, RESIZE, LIVE, LIVE])
        if server.id in self.group and kind is not RESIZE:
            begin_group_move(self.cloud, self.group, kind)
            return
        flavor_id = self.random.choice([SMALL, WIDE, TALL]).id if kind is RESIZE else None
        named = self.random.choice([None, None, host])
        begin_move(self.cloud, server.id, kind, host=named, flavor_id=flavor_id)

    def answer_late(self, server, host):
        if result := perform(self.cloud, server.id, fail=self.random.random() < 0.15):
            self.on_their_way.append(result)

    def deliver(self, server, host):
        """Some come twice."""
        if self.on_their_way:
            self.cloud.endpoint.report_result(self.random.choice(self.on_their_way[-4:]))

    def decide(self, server, host):
        if server.state is State.RESIZED:
            moves = self.cloud.operations.moves
            self.random.choice([moves.confirm, moves.revert])(MEMBER, server.id)
        elif server.move:
            abort(self.cloud, server.id)

    def force_down(self, server, host):
        force_down(self.cloud, host)

    def bring_back(self, server, host):
        for name in sorted(self.cloud.agents.down)[:1]:
            bring_back(self.cloud, name, fail=self.random.random() < 0.3)
        clear_leftovers(self.cloud)

    def wait(self, server, host):
        time_passes(self.cloud, 1e6)

    def reboot(self, server, host):
        (
            partial(reboot_host, self.cloud)
            if self.random.random() < 0.7
            else partial(register_with_guests, self.cloud)
        )(host)

    def shut_down(self, server, host):
        copy = self.cloud.agents.of(server.id).get(server.host)
        if copy and copy.power is Power.RUNNING:
            shut_down_inside(self.cloud, server.id, server.host)

    def start(self, server, host):
        request_action(self.cloud, server.id, Operation.HARD_REBOOT)

    def delete(self, server, host):
        request_action(self.cloud, server.id, Operation.DESTROY)
        if server.id not in self.group and host not in self.cloud.agents.down:
            self.living[self.living.index(server.id)] = boot(self.cloud, host)

    def settle(self):
        """Hosts report what they show, as they do whenever it differs from what they last said."""
        cloud = self.cloud
        run_all(cloud, *cloud.server_ids)
        for host in sorted(cloud.agents.down):
            bring_back(cloud, host)
        run_all(cloud, *cloud.server_ids)
        for id_ in cloud.server_ids:
            if get_server(cloud, id_).state is State.RESIZED:
                cloud.operations.moves.confirm(MEMBER, id_)
        run_all(cloud, *cloud.server_ids)
        for _ in range(2):  # the first may be answered from a journal
            clear_leftovers(cloud)
        for id_ in cloud.server_ids:
            for host in NAMES:
                cloud.endpoint.report_power(host, cloud.agents.power_report(host, id_))


@pytest.mark.parametrize(
    "seed", [0, 1, 2, *(pytest.param(n, marks=pytest.mark.slow) for n in range(3, 40))]
)
def test_the_invariants_hold_after_every_step(make_cloud, seed):
    walk = Walk(cloud_for_moves(make_cloud), seed)
    # A group is split if a host is lost, or the way back fails, once a member has arrived.
    walk.cloud.tolerated = {"affinity-broken"}
    walk.take(300)
    walk.settle()
    assert set(check_at_rest(walk.cloud)) <= {"affinity-broken"}
