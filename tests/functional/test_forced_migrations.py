"""`force_complete` pauses a guest to get it over. It must run again on the host that keeps it."""

import pytest

from hostler.cli.client import Refused
from tests.functional.steps.moves import LIVE, boot_on, ending, moved
from tests.support.waiting import until

pytestmark = pytest.mark.hosts(a="4c/8G", b="4c/8G")


def ends(cloud):
    return [cloud.hypervisor(cloud.host(label)) for label in "ab"]


def set_out(cloud, server_id, held_by):
    cloud.admin.act(server_id, "os-migrateLive", LIVE)
    until(held_by.held, "the migration to begin")
    return f"/servers/{server_id}/migrations/{cloud.moves(server_id)[0]['id']}"


def force(cloud, migration):
    cloud.admin.compute("POST", f"{migration}/action", {"force_complete": None})


def refusal_of_a_force(cloud, migration):
    with pytest.raises(Refused) as refusal:
        force(cloud, migration)
    return refusal.value.status, str(refusal.value)


def paused_on_its_way(cloud):
    server_id, (a, _) = boot_on(cloud, "a"), ends(cloud)
    a.hold("send")
    force(cloud, migration := set_out(cloud, server_id, a))
    until(lambda: a.guests() == {server_id: "paused"}, "the guest to be paused", timeout=2)
    return server_id, migration


def assert_runs_only_on(cloud, server_id, hypervisor):
    assert cloud.settled(server_id)[1:4] == ("ACTIVE", None, hypervisor.host)
    assert hypervisor.guests() == {server_id: "running"}
    assert (cloud.guests(), cloud.claims()) == (
        {hypervisor.host: [server_id]},
        {hypervisor.host: 1},
    )


def test_a_migration_that_does_not_converge_is_forced_to_complete(cloud):
    server_id, (a, b) = boot_on(cloud, "a"), ends(cloud)
    a.never_converge()
    migration = set_out(cloud, server_id, a)
    cloud.advance(60)
    force(cloud, migration)
    assert_runs_only_on(cloud, server_id, b)
    assert ending(cloud, server_id) == "completed"
    history = cloud.member.compute("GET", f"/servers/{server_id}/os-instance-actions")
    assert history["instanceActions"][0]["action"] == "live_migration_force_complete"
    assert refusal_of_a_force(cloud, migration)[0] == 409


@pytest.mark.parametrize("dies", [None, "compute-agent", "conductor"])
@pytest.mark.parametrize("status", ["completed", "error", "cancelled"])
def test_a_forced_guest_runs_on_whichever_host_keeps_it(cloud, status, dies):
    (server_id, migration), (a, b) = paused_on_its_way(cloud), ends(cloud)
    if dies:
        cloud.restart(dies)
    force(cloud, migration)
    assert cloud.server(server_id).status == "MIGRATING"
    assert "its guest is paused" in cloud.explanation(server_id)["waiting"]["waits_for"]
    if status == "cancelled":
        cloud.admin.compute("DELETE", migration)
    else:
        a.fail("send", times=int(status == "error"))
        a.release()
    assert_runs_only_on(cloud, server_id, b if status == "completed" else a)
    assert ending(cloud, server_id) == status


def test_a_guest_that_stays_runs_before_its_destination_has_cleared_up(cloud):
    (server_id, migration), (a, b) = paused_on_its_way(cloud), ends(cloud)
    b.hold("discard")
    cloud.admin.compute("DELETE", migration)
    until(b.held, "the discard")
    assert a.guests() == {server_id: "running"}
    assert refusal_of_a_force(cloud, migration)[0] == 400
    b.release()
    assert_runs_only_on(cloud, server_id, a)


def test_only_a_running_migration_of_a_running_guest_can_be_forced(cloud):
    server_id, (a, b) = boot_on(cloud, "a"), ends(cloud)
    b.hold("prepare")
    first = set_out(cloud, server_id, b)
    status, message = refusal_of_a_force(cloud, first)
    assert (status, "its status is preparing" in message) == (400, True)
    b.release()
    cloud.settled(server_id)

    assert moved(cloud, server_id, "pause")[0] == "PAUSED"
    b.hold("send")
    second = set_out(cloud, server_id, b)
    status, message = refusal_of_a_force(cloud, second)
    assert (status, "vm_state paused" in message) == (409, True)
    assert refusal_of_a_force(cloud, first)[0] == 400
    b.release()
    assert (cloud.settled(server_id).status, a.guests()) == ("PAUSED", {server_id: "paused"})
