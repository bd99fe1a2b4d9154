"""The in-process cloud that other tests stand on."""

import threading

import pytest

from tests.support.sizes import shape
from tests.support.user import per_host, statuses
from tests.support.waiting import until

pytestmark = [pytest.mark.hosts(a=shape("8c/16G", count=2)), pytest.mark.processes(agents=2)]


def test_a_boot_needs_no_timer_and_no_thread(make_cloud, any_ledger):
    threads = set(threading.enumerate())
    cloud = make_cloud(any_ledger, hosts={"a": "8c/16G"})
    began, server = cloud.now, cloud.member.boot()
    assert (server.status, cloud.guests()) == ("ACTIVE", {cloud.host("a"): [server.id]})
    assert cloud.now - began < 0.1
    assert set(threading.enumerate()) <= threads


def test_nothing_moves_until_the_test_waits(cloud):
    cloud.member.race(2, group=cloud.member.group("anti-affinity"))
    assert [server.task for server in cloud.servers()] == ["scheduling"] * 2
    cloud.settle()
    assert (statuses(cloud.servers()), len(per_host(cloud.servers()))) == ({"ACTIVE": 2}, 2)


def test_a_dropped_command_is_sent_again_in_time(cloud):
    with cloud.network.dropping("perform") as dropped:
        server_id = cloud.member.create()
        cloud.settle()
    assert [message.argument["server_id"] for message in dropped] == [server_id]
    cloud.advance(cloud.conf.conductor.resend_interval / 2)
    assert cloud.server(server_id).status == "BUILD"
    assert cloud.settled(server_id).status == "ACTIVE"


def test_a_held_command_arrives_later_and_may_be_repeated(cloud):
    with cloud.network.holding("perform"):
        server_id = cloud.member.create()
        cloud.settle()
        assert cloud.guests() == {}
    cloud.settle()
    assert cloud.server(server_id).status == "ACTIVE"
    cloud.member.remove(server_id)
    cloud.network.deliver(cloud.network.sent("perform")[0])
    cloud.settle()
    assert cloud.guests() == {}


@pytest.mark.parametrize("service", ["conductor", "scheduler", "compute-agent"])
def test_a_service_can_be_restarted_during_a_build(cloud, service):
    hypervisors = [cloud.hypervisor(host) for host in cloud.fleet()]
    for hypervisor in hypervisors:
        hypervisor.hold_builds()
    server_id = cloud.member.create()
    until(lambda: any(each.held() for each in hypervisors), "the build")
    cloud.restart(service)
    cloud.release_builds()
    assert cloud.settled(server_id).status == "ACTIVE"


def test_a_paused_service_goes_on_afterwards(cloud):
    with cloud.plane.paused("scheduler"):
        server_id = cloud.member.create()
        cloud.advance(1)
        assert cloud.server(server_id).task == "scheduling"
    assert cloud.settled(server_id).status == "ACTIVE"


def test_a_lease_ends_by_the_virtual_clock(cloud):
    began = cloud.now
    cloud.await_lease(cloud.member.lease(duration=30), state="ended")
    assert 30 <= cloud.now - began < 32
    assert cloud.all_settled() == []
