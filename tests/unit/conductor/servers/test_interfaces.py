"""Attaching and detaching interfaces, in a whole cloud."""

from collections import Counter
from functools import partial

import pytest

from conductor.servers import recovery_metadata
from hostler.runtime import fair_semaphore
from tests.support.sizes import shape
from tests.support.waiting import at_once, until
from tests.unit.conductor.servers.joining import fixed_ips, make, new_network, on, ports, refusal


class Scene:
    """A member's server on a network of its own."""

    def __init__(self, cloud):
        self.cloud, self.user = cloud, cloud.member
        self.network = new_network(self.user)
        with cloud.only(cloud.host("a")):
            self.id = self.user.boot(**on(self.network)).id
        self.host, self.hypervisor = cloud.host("a"), cloud.hypervisor(cloud.host("a"))
        self.path = f"/servers/{self.id}/os-interface"

    def attach(self, **fields):
        body = {"interfaceAttachment": fields}
        return self.user.compute("POST", self.path, body)["interfaceAttachment"]

    def detach(self, port_id):
        self.user.compute("DELETE", f"{self.path}/{port_id}")

    def listed(self):
        return self.user.compute("GET", self.path)["interfaceAttachments"]

    def held(self):
        return [port["fixed_ips"][0]["ip_address"] for port in ports(self.user)]

    def on_guest(self):
        """What the host was last told, and has done."""
        papers = self.cloud.hypervisor(self.cloud.server(self.id).host)._folder.papers.read(self.id)
        return [nic.addresses[0] for nic in recovery_metadata.read(self.id, papers).nics]

    def settled(self):
        return self.cloud.settled(self.id)


@pytest.fixture
def scene(make_cloud):
    hosts = {"a": shape("8c/16G", networks="geneve"), "b": "8c/16G"}
    cloud = make_cloud(hosts=hosts, agents=2, DEFAULT={"instance_build_timeout": 120})
    yield Scene(cloud)
    assert cloud.violations() == []


@pytest.mark.parametrize(
    ("action", "status", "port_state"),
    [(None, "ACTIVE", "ACTIVE"), ("pause", "PAUSED", "ACTIVE"), ("os-stop", "SHUTOFF", "DOWN")],
)
def test_an_interface_comes_and_goes_and_the_power_stays(scene, action, status, port_state):
    if action:
        scene.user.act(scene.id, action)
        scene.settled()
    new = scene.attach(net_id=scene.network, fixed_ips=[{"ip_address": "10.0.0.50"}])
    assert (new["port_state"], scene.listed()[1]) == (port_state, new)
    assert scene.user.compute("GET", f"{scene.path}/{new['port_id']}")["interfaceAttachment"] == new
    assert scene.on_guest() == ["10.0.0.2/24", "10.0.0.50/24"]

    scene.detach(scene.listed()[0]["port_id"])
    server = scene.cloud.server(scene.id)
    assert (server.status, server.task, fixed_ips(server)) == (status, None, {"net": ["10.0.0.50"]})
    assert (scene.on_guest(), scene.held()) == (["10.0.0.50/24"], ["10.0.0.50"])


def test_a_given_port_outlasts_its_detach_and_can_go_to_another_server(scene):
    port = make(scene.user, "port", network_id=scene.network)
    scene.attach(port_id=port)
    assert "still in use. (HTTP 409)" in refusal(scene.attach, port_id=port)
    scene.detach(port)
    assert "HTTP 404" in refusal(scene.detach, port)
    assert [each["id"] for each in ports(scene.user, device_id="")] == [port]
    assert scene.user.boot(networks=[{"port": port}]).status == "ACTIVE"


def test_requests_for_one_server_take_turns(scene):
    at_once(lambda _: scene.attach(), range(4))
    assert len(set(scene.on_guest())) == len(scene.held()) == 5


def test_a_project_has_only_so_many_requests_waiting_for_hosts(scene, monkeypatch):
    monkeypatch.setattr(fair_semaphore, "MOST_WAITING", 0)
    scene.hypervisor.hold("attach")
    scene.attach()
    said = at_once(lambda _: refusal(scene.attach), range(35))
    assert Counter(each[-4:-1] for each in said) == {"409": 32, "429": 3}
    scene.hypervisor.release()


def test_deletes_of_ports_that_wait_for_a_host_do_not_hold_up_reads(scene, monkeypatch):
    monkeypatch.setattr(fair_semaphore, "MOST_WAITING", 0)
    paths = [f"/ports/{scene.attach()['port_id']}" for _ in range(8)]
    scene.hypervisor.hold("detach")

    def read_and_release():
        try:
            until(scene.hypervisor.held, "a detach")
            assert scene.user.sees(scene.id)
        finally:
            scene.hypervisor.release()

    deletes = [partial(scene.user.client.network, "DELETE", path) for path in paths]
    at_once(lambda step: step(), [*deletes, read_and_release])
    assert scene.held() == ["10.0.0.2"]


def test_refusals_leave_nothing(scene):
    cloud, unknown = scene.cloud, scene.id
    theirs = new_network(cloud.new_user())
    (default,) = scene.user.client.network("GET", "/networks", name="default")["networks"]
    taken = [{"ip_address": "10.0.0.2"}]
    for fields, words in [
        ({"net_id": theirs}, "could not be found. (HTTP 404)"),
        ({"port_id": unknown}, "could not be found. (HTTP 404)"),
        ({"net_id": default["id"]}, "does not reach the network default. (HTTP 409)"),
        ({"net_id": scene.network, "fixed_ips": taken}, "already in use. (HTTP 409)"),
        ({"net_id": scene.network, "port_id": unknown}, "HTTP 400"),
        ({"fixed_ips": taken}, "HTTP 400"),
        ({"tag": "a"}, "device tags"),
    ]:
        assert words in refusal(scene.attach, **fields)
    new_network(scene.user, "second")
    assert "several networks, such as net and second. Name one. (HTTP 400)" in refusal(scene.attach)
    scene.user.act(scene.id, "suspend")
    scene.settled()
    assert "vm_state suspended" in refusal(scene.attach, net_id=scene.network)
    assert scene.held() == ["10.0.0.2"]


def test_a_server_has_at_most_sixteen(scene):
    for _ in range(15):
        scene.attach()
    assert "it has 16" in refusal(scene.attach)


def test_a_failed_attach_frees_its_port_and_is_in_the_history(scene):
    scene.hypervisor.fail("attach")
    assert "was not attached" in refusal(scene.attach)
    assert (scene.held(), scene.settled().status) == (["10.0.0.2"], "ACTIVE")
    actions = scene.user.compute("GET", f"/servers/{scene.id}/os-instance-actions")
    newest = actions["instanceActions"][0]
    assert (newest["action"], newest["message"]) == ("attach_interface", "Error")


@pytest.mark.parametrize("undoing", ["fail", "hold"])
def test_a_failed_attach_is_refused_with_its_cause_though_it_is_not_undone(scene, undoing):
    scene.hypervisor.fail("attach")
    getattr(scene.hypervisor, undoing)("detach")
    said = refusal(scene.attach)
    assert "could not attach the interface." in said
    assert f"still has the port {scene.listed()[1]['port_id']}" in said
    scene.hypervisor.release()


def test_an_address_stays_held_while_the_guest_may_have_it(scene):
    port = scene.listed()[0]["port_id"]
    scene.hypervisor.fail("detach", times=1)
    assert "was not detached. The hypervisor could not" in refusal(scene.detach, port)
    scene.hypervisor.hold("detach")
    scene.detach(port)
    scene.cloud.advance(300)
    assert (scene.cloud.server(scene.id).task, scene.held()) == (
        "detaching_interface",
        ["10.0.0.2"],
    )
    scene.hypervisor.release()
    scene.settled()
    assert scene.held() == scene.listed() == scene.on_guest() == []


def test_an_attach_that_is_never_answered_is_undone(scene):
    with scene.cloud.network.dropping("perform"):
        assert scene.attach()["port_state"] == "DOWN"
        assert [port["status"] for port in ports(scene.user)] == ["ACTIVE", "DOWN"]
        assert len(ports(scene.user, status="DOWN")) == 1
        scene.cloud.advance(200)
        assert (scene.cloud.server(scene.id).task, len(scene.held())) == ("detaching_interface", 2)
    until(lambda: scene.held() == ["10.0.0.2"], "the port to be freed", timeout=200)
    assert scene.on_guest() == ["10.0.0.2/24"]


@pytest.mark.parametrize("service", ["conductor", "compute-agent"])
def test_an_attach_outlasts_a_crash(scene, service):
    scene.hypervisor.hold("attach")
    scene.attach()
    scene.cloud.restart(service)
    scene.hypervisor.release()
    scene.settled()
    assert scene.on_guest() == ["10.0.0.2/24", "10.0.0.3/24"]
    assert [each["port_state"] for each in scene.listed()] == ["ACTIVE"] * 2


def test_a_guest_is_started_again_if_its_host_reboots_meanwhile(scene):
    scene.hypervisor.hold("attach")
    scene.attach()
    scene.cloud.plane.halt("compute-agent-1")
    scene.hypervisor.reboot()
    scene.hypervisor.release()
    scene.cloud.plane.revive()
    assert (scene.settled().status, len(scene.on_guest())) == ("ACTIVE", 2)
    assert scene.hypervisor.guests() == {scene.id: "running"}


def test_a_delete_meanwhile_frees_all(scene):
    scene.hypervisor.hold("attach")
    scene.attach()
    scene.user.delete(scene.id)
    assert len(scene.held()) == 2
    scene.hypervisor.release()
    until(lambda: not scene.user.sees(scene.id), "the delete")
    assert scene.held() == []


@pytest.mark.parametrize("evacuated", [True, False])
def test_an_attach_waits_for_a_forced_down_host_or_an_evacuation(scene, evacuated):
    cloud = scene.cloud
    with cloud.network.dropping("perform"):
        scene.attach()
        cloud.plane.halt("compute-agent-1")
    cloud.update_service(scene.host, forced_down=True)
    assert (cloud.server(scene.id).status, len(scene.held())) == ("UNKNOWN", 2)
    if evacuated:
        cloud.admin.act(scene.id, "evacuate", {})
        assert scene.settled().host == cloud.host("b")
    else:
        cloud.update_service(scene.host, forced_down=False)
        cloud.plane.revive()
    assert scene.settled().status == ("SHUTOFF" if evacuated else "ACTIVE")
    assert len(scene.on_guest()) == 2


def test_an_offloaded_server_changes_at_once_and_is_placed_by_its_new_networks(scene):
    cloud = scene.cloud
    scene.user.act(scene.id, "shelve")
    assert scene.settled().status == "SHELVED_OFFLOADED"
    (default,) = scene.user.client.network("GET", "/networks", name="default")["networks"]
    port = scene.attach(net_id=default["id"])["port_id"]
    with cloud.only(scene.host):
        assert "HTTP 400" in refusal(scene.user.act, scene.id, "unshelve")
        scene.detach(port)
        scene.user.act(scene.id, "unshelve")
        assert scene.settled().host == scene.host


@pytest.mark.parametrize("given", [True, False])
def test_deleting_a_servers_port_detaches_it_first(scene, given):
    fields = {"port_id": make(scene.user, "port", network_id=scene.network)} if given else {}
    path = f"/ports/{scene.attach(**fields)['port_id']}"
    scene.hypervisor.fail("detach", times=1)
    assert "HTTP 409" in refusal(scene.user.client.network, "DELETE", path)
    assert "HTTP 404" in refusal(scene.cloud.new_user().client.network, "DELETE", path)
    assert len(scene.held()) == len(scene.on_guest()) == 2
    scene.user.client.network("DELETE", path)
    assert (scene.held(), scene.on_guest()) == (["10.0.0.2"], ["10.0.0.2/24"])


def lease_on_b(scene, **terms):
    """Makes a leased server the scene's. Returns a network that only its host reaches."""
    with scene.cloud.only(scene.cloud.host("b")):
        scene.user.lease(networks=[scene.network], duration="01:00:00", **terms)
        (leased,) = (each for each in scene.cloud.all_settled() if each.id != scene.id)
    scene.id, scene.path = leased.id, f"/servers/{leased.id}/os-interface"
    return scene.user.client.network("GET", "/networks", name="default")["networks"][0]["id"]


def test_a_preemptible_server_joins_only_what_its_lease_is_placed_by(scene):
    bridge = lease_on_b(scene, start="best_effort", preemptible=True)
    assert "its lease may start it" in refusal(scene.attach, net_id=bridge)
    scene.detach(scene.listed()[0]["port_id"])
    assert scene.attach()["port_state"] == "ACTIVE"


def test_any_other_leased_server_joins_what_it_likes_and_is_moved_by_that(scene):
    bridge = lease_on_b(scene)
    port = scene.attach(net_id=bridge)["port_id"]
    assert "HTTP 400" in refusal(scene.cloud.admin.act, scene.id, "migrate")
    scene.detach(port)
    scene.cloud.admin.act(scene.id, "migrate")
    assert scene.settled().host == scene.host


def test_old_clients_add_and_remove_a_fixed_ip(scene):
    def act(name, expect=202, **arguments):
        path = f"/servers/{scene.id}/action"
        scene.user.client.post(path, {name: arguments}, version="2.43", expect=expect)
        return fixed_ips(scene.cloud.server(scene.id))["net"]

    assert act("addFixedIp", networkId=scene.network) == ["10.0.0.2", "10.0.0.3"]
    assert act("removeFixedIp", address="10.0.0.2") == ["10.0.0.3"]
    assert act("removeFixedIp", 400, address="10.0.0.2") == ["10.0.0.3"]
    assert act("addFixedIp", 400, networkId=scene.id) == ["10.0.0.3"]
