import pytest
from msgspec.structs import replace

from conductor.repair import run
from hostler.ledger import claims, quotas, schema
from hostler.ledger.servers import events
from hostler.model.guests import Operation, Power
from hostler.model.quotas import Usage
from hostler.model.recovery import Examined, Papers
from hostler.model.servers import Action, State
from tests.support import pinned, values
from tests.support.conductors import MEMBER


def test_a_sound_cloud_is_left_as_it_is(world):
    server = world.boot("a")
    assert world.mended() == []
    assert world.server(server) == server


def test_totals_are_counted_again(any_world):
    world = any_world
    world.boot("a")
    with world.ledger.transaction() as tx:
        wrong = {"used_memory_mb": 7, "claims": 9, "capacity_disk_mb": 1, "zone": "far"}
        tx.execute(schema.hosts.update().filter_by(name="a").values(wrong))
        quotas.add_usage(
            tx, {("project", "user"): Usage(2, 2, 2), ("other", "user"): Usage(1, 0, 0)}
        )
        tx.execute(schema.addresses.update().values(server_id="nobody"))
    assert world.mended() == [
        *("relabel-host", "recount-host", "recount-quota", "recount-quota"),
        *("release", "reclaim-addresses"),
    ]


def test_a_moved_guest_takes_its_claim_along(any_world):
    world = any_world
    server = world.boot("a")
    world.power_off(server)
    world.move(server, "a", "b")
    assert world.mended() == ["adopt-guest"]
    moved = world.server(server)
    assert (moved.host, moved.state, moved.nics) == ("b", State.STOPPED, server.nics)
    assert (world.host("a").claims, world.host("b").claims, world.usage().instances) == (0, 1, 1)
    assert world.read(events.of_server, server.id)[-1].action is Action.REPAIR


def test_a_full_host_is_not_overfilled_but_two_may_swap(world):
    world.inventories = dict.fromkeys("ab", values.inventory(vcpus=1))
    world.report()
    one, two = world.boot("a"), world.boot("b")
    world.move(one, "a", "b")
    assert "needs 1 vCPUs, and b has 0 free" in world.advice()["guest-without-claim"]
    assert (world.server(one).host, world.host("a").claims) == ("a", 1)
    world.move(two, "b", "a")
    assert world.mended() == ["adopt-guest"] * 2


@pytest.mark.parametrize(
    ("fit", "advice"),
    [
        (pinned.fit(3, 11, 10), None),
        (pinned.fit(), "pinned to CPUs [1, 2, 9], which others hold on b"),
        (pinned.fit(4, 12, 3), "has CPUs [4, 12] outside its cell 0"),
        (None, "cannot tell the guest's cells and pins"),
    ],
)
def test_a_moved_guest_keeps_its_pins_if_they_can_be_had(world, fit, advice):
    world.inventories = dict.fromkeys("ab", pinned.INVENTORY)
    world.report()
    with world.ledger.transaction() as tx:
        ids = [pinned.place(tx, "a", fit or pinned.fit()), pinned.place(tx, "b", pinned.fit())]
    server, _ = (world.build(world.server(values.server(id=id_)), fit) for id_ in ids)
    world.move(server, "a", "b")
    repaired = world.repair()
    (claim,) = world.read(claims.of_servers, [server.id])
    if advice:
        assert claim.host == "a"
        assert any(advice in left.advice for left in repaired.violations)
    else:
        assert (claim.host, claim.fit, world.host("a").held.cpus) == ("b", fit, set())
        assert repaired.clean


def test_a_request_that_comes_between_the_question_and_the_step_wins(world):
    server = world.boot("a")
    world.move(server, "a", "b")

    def reboot_on_a():
        world.while_asked = lambda: None
        world.operations.servers.act(MEMBER, server.id, Operation.HARD_REBOOT)
        world.finish(world.server(server), power=None)

    world.while_asked = reboot_on_a
    assert "changed during the repair" in world.advice()["guest-without-claim"]
    assert world.server(server).host == "a"


def test_a_claim_stays_until_its_host_says_that_the_guest_has_left(world):
    server = world.boot("a")
    world.move(server, "a", "b")
    world.silent = {"a"}
    assert "a does not answer" in world.advice()["guest-missing"]
    world.silent, world.has["a"] = set(), dict(world.has["b"])
    assert "a has a guest for it after all" in world.advice()["guest-missing"]
    world.report()
    assert "which copy" in world.advice()["guest-duplicated"]
    assert (world.server(server).host, world.sent) == ("a", [])


def test_guests_that_cannot_be_adopted_are_reported_and_never_removed(world):
    deleted, other = world.boot("a"), world.boot("a")
    guest = world.has["a"][deleted.id]
    world.delete(deleted)
    world.has["b"] = {
        deleted.id: guest,
        "bare": Examined(power=Power.RUNNING),
        "damaged": Examined(power=Power.RUNNING, papers=Papers(b'{"id": \xff')),
        "copy": world.has["a"][other.id],
    }
    world.driven.clear()
    world.report()
    repaired = world.repair()
    advice = {left.servers[0]: left.advice for left in repaired.violations}
    assert "was deleted" in advice.pop(deleted.id)
    assert ["no papers" in each for each in advice.values()] == [True] * 3
    assert (repaired.steps, world.sent, world.driven) == ([], [], [])


def test_a_vanished_guest_keeps_its_server_and_its_room(world):
    server = world.boot("a")
    world.has["a"][server.id] = Examined(destroyed=True)  # counts only after a restore
    world.report()
    assert "rebuild or delete" in world.advice()["guest-missing"]
    assert world.server(server) == replace(server, power=None)


def test_a_long_repair_answers_in_parts(world):
    for server in (world.boot("a"), world.boot("a")):
        world.move(server, "a", "b")
    world.while_asked = lambda: setattr(world, "now", world.now + run.MOST_SECONDS)
    first, second = world.repair(), world.repair()
    assert [(len(each.steps), each.finished) for each in (first, second)] == [(1, False), (1, True)]
    assert second.clean
