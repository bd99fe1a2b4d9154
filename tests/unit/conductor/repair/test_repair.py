import pytest
from msgspec.structs import replace

from conductor.repair import run
from hostler.ledger import claims, quotas, schema
from hostler.ledger.servers import events
from hostler.model.guests import Operation, Power
from hostler.model.quotas import Usage
from hostler.model.recovery import GuestDetails, Papers
from hostler.model.servers import Action, State
from tests.support import values
from tests.support.manual import (
    MEMBER,
    driven_tasks,
    finish_task,
    get_host,
    get_server,
    quota_usage,
)
from tests.support.samples import pinned
from tests.unit.conductor.repair.steps import (
    advice_after_repair,
    boot,
    build_guest,
    delete_server,
    move_guest,
    power_off,
    repair_actions,
    report_guests,
    run_repair,
)


def test_a_sound_cloud_is_left_as_it_is(cloud):
    server = boot(cloud, "a")
    assert repair_actions(cloud) == []
    assert get_server(cloud, server) == server


def test_totals_are_counted_again(any_cloud):
    cloud = any_cloud
    boot(cloud, "a")
    with cloud.ledger.transaction() as tx:
        wrong = {"used_memory_mb": 7, "claims": 9, "capacity_disk_mb": 1, "zone": "far"}
        tx.execute(schema.hosts.update().filter_by(name="a").values(wrong))
        quotas.add_usage(
            tx, {("project", "user"): Usage(2, 2, 2), ("other", "user"): Usage(1, 0, 0)}
        )
        tx.execute(schema.networking.fixed_ips.update().values(port_id="nobody"))
    assert repair_actions(cloud) == [
        *("relabel-host", "recount-host", "recount-quota", "recount-quota"),
        *("reclaim-addresses", "reclaim-addresses"),
    ]


def test_a_moved_guest_takes_its_claim_along(any_cloud):
    cloud = any_cloud
    server = boot(cloud, "a")
    power_off(cloud, server)
    move_guest(cloud, server, "a", "b")
    assert repair_actions(cloud) == ["adopt-guest"]
    moved = get_server(cloud, server)
    assert (moved.host, moved.state, moved.nics) == ("b", State.STOPPED, server.nics)
    assert (
        get_host(cloud, "a").claims,
        get_host(cloud, "b").claims,
        quota_usage(cloud).instances,
    ) == (0, 1, 1)
    assert cloud.read(events.of_server, server.id)[-1].action is Action.REPAIR


def test_a_full_host_is_not_overfilled_but_two_may_swap(cloud):
    cloud.agents.inventories = dict.fromkeys("ab", values.inventory(vcpus=1))
    report_guests(cloud)
    one, two = boot(cloud, "a"), boot(cloud, "b")
    move_guest(cloud, one, "a", "b")
    assert "needs 1 vCPUs, and b has 0 free" in advice_after_repair(cloud)["guest-without-claim"]
    assert (get_server(cloud, one).host, get_host(cloud, "a").claims) == ("a", 1)
    move_guest(cloud, two, "b", "a")
    assert repair_actions(cloud) == ["adopt-guest"] * 2


@pytest.mark.parametrize(
    ("fit", "advice"),
    [
        (pinned.fit(3, 11, 10), None),
        (pinned.fit(), "pinned to CPUs [1, 2, 9], which others hold on b"),
        (pinned.fit(4, 12, 3), "has CPUs [4, 12] outside its cell 0"),
        (None, "cannot tell the guest's cells and pins"),
    ],
)
def test_a_moved_guest_keeps_its_pins_if_they_can_be_had(cloud, fit, advice):
    cloud.agents.inventories = dict.fromkeys("ab", pinned.INVENTORY)
    report_guests(cloud)
    with cloud.ledger.transaction() as tx:
        fits = {"a": fit or pinned.fit(), "b": pinned.fit()}
        ids = [pinned.place(tx, host, each, holds_quota=True) for host, each in fits.items()]
    server, _ = (build_guest(cloud, get_server(cloud, values.server(id=id_)), fit) for id_ in ids)
    move_guest(cloud, server, "a", "b")
    repaired = run_repair(cloud)
    (claim,) = cloud.read(claims.of_servers, [server.id])
    if advice:
        assert claim.host == "a"
        assert any(advice in left.advice for left in repaired.violations)
    else:
        assert (claim.host, claim.fit, get_host(cloud, "a").held.cpus) == ("b", fit, set())
        assert repaired.clean


def test_a_request_that_comes_between_the_question_and_the_step_wins(cloud):
    server = boot(cloud, "a")
    move_guest(cloud, server, "a", "b")

    def reboot_on_a():
        cloud.agents.while_asked = lambda: None
        cloud.operations.servers.act(MEMBER, server.id, Operation.HARD_REBOOT)
        finish_task(cloud, get_server(cloud, server), power=None)

    cloud.agents.while_asked = reboot_on_a
    assert "changed during the repair" in advice_after_repair(cloud)["guest-without-claim"]
    assert get_server(cloud, server).host == "a"


def test_a_claim_stays_until_its_host_says_that_the_guest_has_left(cloud):
    server = boot(cloud, "a")
    move_guest(cloud, server, "a", "b")
    cloud.agents.silent = {"a"}
    assert "a does not answer" in advice_after_repair(cloud)["guest-missing"]
    cloud.agents.silent, cloud.agents.guests["a"] = set(), dict(cloud.agents.guests["b"])
    assert "a has a guest for it after all" in advice_after_repair(cloud)["guest-missing"]
    report_guests(cloud)
    assert "which copy" in advice_after_repair(cloud)["guest-duplicated"]
    assert (get_server(cloud, server).host, cloud.sent) == ("a", [])


def test_guests_that_cannot_be_adopted_are_reported_and_never_removed(cloud):
    deleted, other = boot(cloud, "a"), boot(cloud, "a")
    guest = cloud.agents.guests["a"][deleted.id]
    delete_server(cloud, deleted)
    cloud.agents.guests["b"] = {
        deleted.id: guest,
        "bare": GuestDetails(power=Power.RUNNING),
        "damaged": GuestDetails(power=Power.RUNNING, papers=Papers(b'{"id": \xff')),
        "copy": cloud.agents.guests["a"][other.id],
    }
    cloud.driven.clear()
    report_guests(cloud)
    repaired = run_repair(cloud)
    advice = {left.servers[0]: left.advice for left in repaired.violations}
    assert "was deleted" in advice.pop(deleted.id)
    assert ["no recovery metadata" in each for each in advice.values()] == [True] * 3
    assert (repaired.steps, cloud.sent, driven_tasks(cloud)) == ([], [], [])


def test_a_vanished_guest_keeps_its_server_and_its_room(cloud):
    server = boot(cloud, "a")
    # This counts only after a restore.
    cloud.agents.guests["a"][server.id] = GuestDetails(destroyed=True)
    report_guests(cloud)
    assert "rebuild or delete" in advice_after_repair(cloud)["guest-missing"]
    assert get_server(cloud, server) == replace(server, power=None)


def test_a_long_repair_answers_in_parts(cloud):
    for server in (boot(cloud, "a"), boot(cloud, "a")):
        move_guest(cloud, server, "a", "b")
    cloud.agents.while_asked = lambda: setattr(cloud, "now", cloud.now + run.MOST_SECONDS)
    first, second = run_repair(cloud), run_repair(cloud)
    assert [(len(each.steps), each.finished) for each in (first, second)] == [(1, False), (1, True)]
    assert second.clean
