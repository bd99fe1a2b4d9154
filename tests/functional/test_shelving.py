"""Shelving, offloading and unshelving, through the API."""

from pathlib import Path

import pytest

from compute_agent.drivers.simulated import SimulatedDriver
from compute_agent.servers import operations
from conductor.lifecycle.events import PowerReported
from hostler.cli.client import Refused
from hostler.cli.local.seed import IMAGE_NAMES
from hostler.ledger import servers
from hostler.model.guests import Operation, Power, PowerReport
from tests.functional.steps.moves import LIVE, boot_on, moved
from tests.support.samples.capabilities import capabilities_xml
from tests.support.sizes import shape
from tests.support.waiting import until

TWO_HOSTS = pytest.mark.hosts(a="4c/8G", b="4c/8G")
ON_REQUEST = pytest.mark.options(DEFAULT={"shelved_offload_time": -1})
IMAGE = next(iter(IMAGE_NAMES))
OFFLOADED = ("SHELVED_OFFLOADED", None)

pytestmark = pytest.mark.databases("sqlite")


def images_of(cloud):
    """The status of each shelved image, by what its name adds to its server's."""
    found = cloud.admin.client.image("GET", "/v2/images", visibility="private")["images"]
    return {each["name"].removeprefix(cloud.name_prefix): each["status"] for each in found}


def image_id_of(cloud):
    return cloud.admin.client.image("GET", "/v2/images", visibility="private")["images"][0]["id"]


def stored_files(cloud):
    cloud.call(cloud.operations.image_store.sweep)
    return list((cloud.folder / "images").iterdir())


def refusal(action, *arguments):
    with pytest.raises(Refused) as caught:
        action(*arguments)
    return caught.value.status, str(caught.value)


def offloaded(cloud, server_id):
    assert moved(cloud, server_id, "shelve") == OFFLOADED
    return server_id


def refused_unshelve(cloud, server_id, where=None):
    """The reason, which the answer and the server's fault both give."""
    status, message = refusal(cloud.admin.act, server_id, "unshelve", where)
    server = cloud.server(server_id)
    assert (status, server.status, server.task, server.host) == (
        400,
        "SHELVED_OFFLOADED",
        None,
        None,
    )
    assert server.fault in message
    return server.fault


def failures(cloud, server_id):
    return [each["details"] for each in cloud.events(server_id) if each["result"] == "Error"]


@pytest.mark.databases("sqlite", "pg", "maria")
@pytest.mark.options(**{"network.default": {"cidr": "10.0.0.0/24"}})
@TWO_HOSTS
def test_an_offloaded_server_keeps_all_but_its_room_and_comes_back_elsewhere(cloud):
    user, (a, b) = cloud.new_user(), map(cloud.host, "ab")
    group = user.group("anti-affinity")
    with cloud.only(a):
        before = user.boot("2c/2G", group, networks="auto")
    user.act(before.id, "shelve")
    shelved = cloud.settled(before.id)
    assert (shelved.status, shelved.host, cloud.claims(), cloud.guests()) == (*OFFLOADED, {}, {})
    assert (user.usage(), images_of(cloud)) == ((1, 2, 2048), {"-shelved": "active"})
    assert cloud.violations() == []

    with cloud.only(b):
        user.act(before.id, "unshelve")
        after = cloud.settled(before.id)
    assert (after.status, cloud.guests(), cloud.claims()) == ("ACTIVE", {b: [after.id]}, {b: 1})
    assert before.body["addresses"]
    for field in ("addresses", "image", "server_groups"):
        assert before.body[field] == shelved.body[field] == after.body[field]
    assert (user.usage(), images_of(cloud), stored_files(cloud)) == ((1, 2, 2048), {}, [])
    assert cloud.explanation(after.id)["ranking"][0]["host"] == b


@TWO_HOSTS
def test_every_disk_gets_an_image_and_the_host_keeps_all_until_the_last_is_whole(cloud):
    flavor = {"name": "f", "vcpus": 1, "ram": 64, "disk": 1, "swap": 8}
    flavor["OS-FLV-EXT-DATA:ephemeral"] = 1
    flavor_id = cloud.admin.compute("POST", "/flavors", {"flavor": flavor})["flavor"]["id"]
    server = cloud.member.boot(flavorRef=flavor_id)
    hypervisor = cloud.hypervisor(server.host)
    hypervisor.hold("snapshot")
    cloud.member.act(server.id, "shelve")
    for whole in range(3):
        until(lambda n=whole: list(images_of(cloud).values()).count("active") == n, "an image")
        until(hypervisor.held, "the next disk")
        assert hypervisor.guests() == {server.id: "off"}
        assert cloud.server(server.id).task == "shelving_image_uploading"
        assert cloud.violations() == []
        hypervisor.let_pass(server.id)
    assert cloud.settled(server.id).status == "SHELVED_OFFLOADED"
    assert images_of(cloud).keys() == {"-shelved", "-shelved-ephemeral", "-shelved-swap"}

    cloud.member.remove(server.id)
    assert (images_of(cloud), stored_files(cloud), cloud.member.usage()) == ({}, [], (0, 0, 0))


@TWO_HOSTS
def test_an_address_from_dhcp_goes_with_the_guest(cloud):
    def shown():
        return cloud.server(server.id).body["addresses"]["default"]

    server = cloud.member.boot(networks="auto")
    (nic,) = cloud.read(servers.get_many, [server.id])[server.id].nics
    report = PowerReport(server.id, Power.RUNNING, 1, ((nic.mac, "192.0.2.7"),))
    cloud.call(cloud.operations.servers.apply, server.id, PowerReported(server.host, report))
    assert [each["addr"] for each in shown()] == ["192.0.2.7"]
    offloaded(cloud, server.id)
    assert shown() == []


@TWO_HOSTS
def test_nobody_deletes_or_changes_the_image(cloud):
    server = cloud.member.boot()
    cloud.hypervisor(server.host).hold("snapshot")
    cloud.member.act(server.id, "shelve")
    path, image = f"/v2/images/{image_id_of(cloud)}", cloud.admin.client.image
    assert refusal(image, "DELETE", path)[0] == 409
    cloud.hypervisor(server.host).release()
    cloud.settled(server.id)
    for method, tail in [("DELETE", ""), ("POST", "/actions/deactivate"), ("PUT", "/tags/a")]:
        status, message = refusal(image, method, path + tail)
        assert (status, server.id in message) == (409, True)
    assert moved(cloud, server.id, "unshelve")[0] == "ACTIVE"


@TWO_HOSTS
def test_a_server_that_was_booted_from_the_image_outlives_it(cloud):
    server_id = offloaded(cloud, cloud.member.boot().id)
    copy = cloud.member.boot(imageRef=image_id_of(cloud))
    cloud.member.remove(server_id)
    assert (copy.status, len(stored_files(cloud))) == ("ACTIVE", 1)
    assert moved(cloud, copy.id, "os-migrateLive", LIVE)[0] == "ACTIVE"


@pytest.mark.parametrize("first, status", [(None, "ACTIVE"), ("os-stop", "SHUTOFF")])
@pytest.mark.parametrize("step", ["stop", "snapshot"])
@TWO_HOSTS
def test_a_shelve_that_fails_leaves_the_server_as_it_was(cloud, step, first, status):
    server = cloud.member.boot()
    if first:
        moved(cloud, server.id, first)
    cloud.hypervisor(server.host).fail(step)
    assert moved(cloud, server.id, "shelve") == (status, server.host)
    assert (images_of(cloud), len(failures(cloud, server.id))) == ({}, 1)


@pytest.mark.options(images={"max_project_size_mb": 1})
@TWO_HOSTS
def test_a_project_with_no_room_for_the_image_keeps_its_server(cloud):
    fields = {"name": "large", "disk_format": "raw", "container_format": "bare"}
    large = cloud.member.client.image("POST", "/v2/images", fields)["id"]
    cloud.call(cloud.operations.image_store.upload, large, [bytes(2**20)], 2**20)
    server = cloud.member.boot()
    assert moved(cloud, server.id, "shelve") == ("ACTIVE", server.host)
    assert "max_project_size_mb" in failures(cloud, server.id)[0]


@pytest.mark.options(images={"max_per_project": 1})
@TWO_HOSTS
def test_a_shelve_past_the_count_of_images_is_refused(cloud):
    offloaded(cloud, cloud.member.boot().id)
    second = cloud.member.boot()
    assert "max_per_project" in refusal(cloud.member.act, second.id, "shelve")[1]
    assert cloud.server(second.id)[:4] == second[:4]


@pytest.mark.databases("sqlite", "pg", "maria")
@pytest.mark.hosts(a="4c/8G")
def test_with_no_room_it_stays_offloaded_with_the_reason(cloud):
    user = cloud.new_user()
    server_id = offloaded(cloud, user.boot("2c/6G").id)
    other = cloud.member.boot("2c/6G")
    fault = refused_unshelve(cloud, server_id)
    assert fault.startswith("No valid host was found")
    assert "Last attempt" not in fault
    assert cloud.unmet(server_id)[cloud.host("a")][0]["need"] == 6144
    assert (user.usage(), images_of(cloud)) == ((1, 2, 6144), {"-shelved": "active"})

    cloud.member.remove(other.id)
    assert moved(cloud, server_id, "unshelve") == ("ACTIVE", cloud.host("a"))
    assert cloud.server(server_id).fault is None


@pytest.mark.options(scheduler={"max_attempts": 2})
@TWO_HOSTS
def test_a_failed_spawn_tries_another_host_and_then_goes_back_on_the_shelf(cloud):
    server_id = offloaded(cloud, cloud.member.boot().id)
    for host in cloud.fleet():
        cloud.hypervisor(host).fail_builds(1)
    assert moved(cloud, server_id, "unshelve") == OFFLOADED
    assert "Attempt 2 of 2" in cloud.server(server_id).fault
    assert (cloud.claims(), cloud.member.usage(), cloud.violations()) == ({}, (1, 1, 1024), [])
    assert moved(cloud, server_id, "unshelve")[0] == "ACTIVE"


@pytest.mark.options(DEFAULT={"instance_build_timeout": 20})
@pytest.mark.hosts(a="4c/8G")
def test_a_spawn_that_times_out_keeps_its_claim_until_its_guest_is_gone(cloud):
    server_id, a = offloaded(cloud, cloud.member.boot().id), cloud.host("a")
    cloud.hypervisor(a).hold_builds()
    cloud.member.act(server_id, "unshelve")
    until(cloud.hypervisor(a).held, "the spawn")
    assert cloud.violations() == []
    until(lambda: cloud.server(server_id).fault, "the timeout", timeout=120)
    assert (cloud.server(server_id).status, cloud.claims()) == ("SHELVED_OFFLOADED", {a: 1})
    cloud.release_builds()
    assert "timed out" in cloud.settled(server_id).fault
    assert (cloud.claims(), cloud.guests(), images_of(cloud)) == ({}, {}, {"-shelved": "active"})


@TWO_HOSTS
def test_an_unshelve_keeps_to_its_group(cloud):
    """Nova runs no late check for an unshelve."""
    (a, b), group = map(cloud.host, "ab"), cloud.member.group("anti-affinity")
    first = offloaded(cloud, cloud.member.boot(group=group).id)
    with cloud.only(a):
        second = cloud.member.boot(group=group)
        assert "anti-affinity" in refused_unshelve(cloud, first)

    cloud.hypervisor(a).move(second.id, cloud.hypervisor(b))
    assert moved(cloud, first, "unshelve", {"host": b}) == OFFLOADED
    assert "group policy was violated" in cloud.server(first).fault
    cloud.hypervisor(b).move(second.id, cloud.hypervisor(a))
    cloud.await_violations()
    assert moved(cloud, first, "unshelve") == ("ACTIVE", b)


@pytest.mark.hosts(a=shape(capabilities=capabilities_xml(cells=1), cpu_dedicated_set="0-3"))
def test_a_pinned_server_gets_the_cpus_that_are_free_now(cloud):
    flavor, fits = cloud.flavor("2c/1G", {"hw:cpu_policy": "dedicated"}), cloud.hypervisor
    first = cloud.member.boot(flavorRef=flavor)
    had = fits(first.host).fits()[first.id].held_cpus
    offloaded(cloud, first.id)
    second = cloud.member.boot(flavorRef=flavor)
    assert moved(cloud, first.id, "unshelve")[0] == "ACTIVE"
    now = fits(first.host).fits()
    assert now[second.id].held_cpus == had
    assert set(now[first.id].held_cpus).isdisjoint(had)


@pytest.mark.hosts(
    a=shape("4c/8G", machine_types="pc-q35-8.2"), b=shape("4c/8G", machine_types="pc-q35-7.2")
)
def test_it_needs_a_host_with_its_machine_type(cloud):
    server_id = offloaded(cloud, cloud.admin.boot(host=cloud.host("a")).id)
    reason = refused_unshelve(cloud, server_id, {"host": cloud.host("b")})
    assert "machine type pc-q35-8.2" in reason


@pytest.mark.hosts(a="4c/8G")
def test_servers_of_one_create_come_back_one_by_one(cloud):
    cloud.member.create("1c/3G", min_count=2, max_count=2)
    ids = [offloaded(cloud, server.id) for server in cloud.all_settled()]
    cloud.member.boot("1c/3G")
    with cloud.plane.paused("scheduler"):
        for server_id in ids:
            cloud.member.act(server_id, "unshelve")
        assert cloud.server(ids[0]).task == "unshelving"
    assert {cloud.settled(each).status for each in ids} == {"ACTIVE", "SHELVED_OFFLOADED"}


@pytest.mark.hosts(a="4c/8G", b=shape("4c/8G", availability_zone="far"))
def test_it_goes_to_the_zone_or_host_that_is_asked(cloud):
    def unshelved(**where):
        moved(cloud, server_id, "unshelve", where or None)
        server = cloud.server(server_id)
        offloaded(cloud, server_id)
        return server.host, server.body["pinned_availability_zone"]

    def status_of(user, **where):
        return refusal(user.act, server_id, "unshelve", where)[0]

    a, b = map(cloud.host, "ab")
    server_id = offloaded(cloud, cloud.member.boot().id)
    assert status_of(cloud.member, host=a) == 403
    assert status_of(cloud.admin, host=b) == 409
    assert status_of(cloud.admin, host="none") == status_of(cloud.admin, availability_zone="no")
    assert unshelved(availability_zone="far") == unshelved() == (b, "far")
    assert unshelved(availability_zone=None, host=a) == (a, None)
    with cloud.only(b):
        assert unshelved() == (b, None)


@TWO_HOSTS
def test_it_needs_neither_its_first_image_nor_its_companion(cloud):
    companion = cloud.member.boot()
    server_id = offloaded(cloud, cloud.member.boot(hints={"same_host": [companion.id]}).id)
    cloud.member.remove(companion.id)
    cloud.admin.client.image("DELETE", f"/v2/images/{IMAGE}")
    assert moved(cloud, server_id, "unshelve")[0] == "ACTIVE"


@TWO_HOSTS
def test_a_host_is_offered_only_an_image_that_the_disk_rests_on(cloud, monkeypatch):
    offered, driver_call = [], operations.driver_call

    def watched(driver, command, *rest):
        if command.operation in (Operation.SPAWN, Operation.PREPARE):
            offered.append(command.guest.image and command.guest.image.id)
        return driver_call(driver, command, *rest)

    server_id = cloud.member.boot().id
    image_id = cloud.member.snapshot(server_id)
    cloud.settled(server_id)
    monkeypatch.setattr(operations, "driver_call", watched)
    rebuild = ("rebuild", {"imageRef": image_id})
    for steps in ([rebuild], [("shelve",), ("unshelve",)], [rebuild]):
        for step in (*steps, ("os-migrateLive", LIVE)):
            moved(cloud, server_id, *step)
    assert offered == [image_id, None, None, image_id]


@pytest.mark.options(DEFAULT={"shelved_offload_time": 100})
@TWO_HOSTS
def test_it_stays_on_its_host_for_the_offload_time(cloud):
    server = cloud.member.boot()
    assert moved(cloud, server.id, "shelve") == ("SHELVED", server.host)
    cloud.advance(80)
    assert refusal(cloud.admin.act, server.id, "unshelve", {"host": server.host})[0] == 409
    assert moved(cloud, server.id, "unshelve") == ("ACTIVE", server.host)
    assert images_of(cloud) == {}
    moved(cloud, server.id, "shelve")
    cloud.member.act(server.id, "lock")
    cloud.advance(80)
    assert (cloud.server(server.id).status, cloud.claims()) == ("SHELVED", {server.host: 1})
    cloud.advance(50)
    assert (cloud.server(server.id).status, cloud.claims()) == ("SHELVED_OFFLOADED", {})


@pytest.mark.parametrize("damage", [Path.unlink, Path.touch], ids=["gone", "cut short"])
@pytest.mark.options(DEFAULT={"shelved_offload_time": 100})
@TWO_HOSTS
def test_its_host_keeps_the_disks_that_the_store_has_lost(cloud, caplog, damage):
    server = cloud.member.boot()
    moved(cloud, server.id, "shelve")
    (file,) = stored_files(cloud)
    data = file.read_bytes()
    file.write_bytes(data[:100])
    damage(file)
    cloud.advance(200)
    status, message = refusal(cloud.admin.act, server.id, "shelveOffload")
    assert (status, "the only copy" in message) == (409, True)
    assert cloud.guests() == {server.host: [server.id]}
    assert caplog.text.count(f"Server {server.id} is not offloaded") == 1
    file.write_bytes(data)
    until(lambda: cloud.server(server.id).status == "SHELVED_OFFLOADED", "the offload")


@pytest.mark.hosts(a="4c/8G")
def test_a_driver_that_knows_no_shelving_makes_no_fresh_guest_of_it(cloud, monkeypatch):
    server_id = offloaded(cloud, cloud.member.boot().id)
    with monkeypatch.context() as patched:
        patched.delattr(SimulatedDriver, "save_disk")
        assert moved(cloud, server_id, "unshelve") == OFFLOADED
    assert (cloud.guests(), images_of(cloud)) == ({}, {"-shelved": "active"})
    assert moved(cloud, server_id, "unshelve")[0] == "ACTIVE"


@ON_REQUEST
@TWO_HOSTS
def test_other_actions_wait_for_the_unshelve(cloud):
    server = cloud.member.boot()
    others = {
        **dict.fromkeys(("shelve", "os-start", "os-stop", "pause", "suspend", "resume", "migrate")),
        "reboot": {"type": "HARD"},
        "rebuild": {"imageRef": IMAGE},
        "resize": {"flavorRef": cloud.plane.flavor("2c/2G")},
        "os-migrateLive": LIVE,
        "evacuate": {},
        "os-resetState": {"state": "error"},
        "createImage": {"name": "copy"},
    }
    assert refusal(cloud.admin.act, server.id, "unshelve")[0] == 409
    assert refusal(cloud.admin.act, server.id, "shelveOffload")[0] == 409
    for step, status in [("shelve", "SHELVED"), ("shelveOffload", "SHELVED_OFFLOADED")]:
        moved(cloud, server.id, step)
        cloud.hypervisor(server.host).reboot()
        cloud.advance(60)
        for action, arguments in others.items():
            assert refusal(cloud.admin.act, server.id, action, arguments)[0] == 409, action
        listed = cloud.member.compute("GET", "/servers", status=status)["servers"]
        assert [each["id"] for each in listed] == [server.id]


@TWO_HOSTS
def test_a_leased_server_is_not_shelved(cloud):
    cloud.member.lease(duration=600)
    (server,) = cloud.all_settled()
    assert "its lease" in refusal(cloud.member.act, server.id, "shelve")[1]


@pytest.mark.parametrize("before_its_report", [False, True])
@ON_REQUEST
@TWO_HOSTS
def test_a_guest_that_is_started_by_hand_is_not_offloaded(cloud, before_its_report):
    server = cloud.member.boot()
    moved(cloud, server.id, "shelve")
    cloud.hypervisor(server.host).set_power(server.id, "running")
    if before_its_report:
        cloud.admin.act(server.id, "shelveOffload")
    until(lambda: cloud.server(server.id).status == "ACTIVE", "it to follow its guest")
    assert (images_of(cloud), cloud.guests()) == ({}, {server.host: [server.id]})
    assert refusal(cloud.admin.act, server.id, "shelveOffload")[0] == 409


@ON_REQUEST
@TWO_HOSTS
def test_it_is_offloaded_from_a_dead_host_and_keeps_away_from_its_old_copy(cloud):
    a, b = map(cloud.host, "ab")
    server_id = boot_on(cloud, "a")
    moved(cloud, server_id, "shelve")
    cloud.hypervisor(a).fail("discard")
    cloud.update_service(a, forced_down=True)
    assert "offload" in refusal(cloud.member.act, server_id, "unshelve")[1]
    assert moved(cloud, server_id, "shelveOffload") == OFFLOADED
    cloud.update_service(a, forced_down=False)
    assert "old copy" in refused_unshelve(cloud, server_id, {"host": a})
    assert moved(cloud, server_id, "unshelve") == ("ACTIVE", b)
    cloud.hypervisor(a).mend()
    until(lambda: cloud.guests() == {b: [server_id]}, "the old copy to go", timeout=120)


@TWO_HOSTS
def test_an_offload_that_fails_is_tried_again(cloud):
    server = cloud.member.boot()
    cloud.hypervisor(server.host).fail("discard", 3)
    cloud.member.act(server.id, "shelve")
    until(lambda: cloud.server(server.id).fault, "a failure")
    assert refusal(cloud.member.act, server.id, "unshelve")[0] == 409
    cloud.advance(120)
    assert cloud.server(server.id)[1:5] == ("SHELVED_OFFLOADED", None, None, None)
    assert len(failures(cloud, server.id)) == 1


@pytest.mark.parametrize("step", ["stop", "snapshot", "discard", "build"])
@pytest.mark.hosts(a="4c/8G")
def test_a_delete_at_any_step_leaves_nothing(cloud, step):
    server_id, hypervisor = cloud.member.boot().id, cloud.hypervisor(cloud.host("a"))
    if step == "build":
        offloaded(cloud, server_id)
    hypervisor.hold(step)
    cloud.member.act(server_id, "unshelve" if step == "build" else "shelve")
    until(hypervisor.held, "the step")
    cloud.member.delete(server_id)
    hypervisor.release()
    until(lambda: not cloud.member.sees(server_id), "it to go")
    assert (images_of(cloud), cloud.guests(), cloud.claims()) == ({}, {}, {})


@ON_REQUEST
@TWO_HOSTS
def test_a_drain_lists_it_until_it_is_offloaded(cloud):
    server = cloud.member.boot()
    moved(cloud, server.id, "shelve")
    drained = cloud.command("drain", server.host)
    assert (drained.returncode, "shelve --offload" in drained.stdout) == (1, True)
    moved(cloud, server.id, "shelveOffload")
    assert cloud.command("drain", server.host).returncode == 0
