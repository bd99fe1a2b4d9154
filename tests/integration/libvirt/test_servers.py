"""Real QEMU guests on two private hypervisors, through the Compute API."""

import signal
from pathlib import Path
from xml.etree.ElementTree import fromstring

import pytest

from tests.support.processes.real_cloud import real_cloud_in
from tests.support.samples.boot_images import POWERS_OFF, WRITES, letters, sectors_written
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("real-guests")


@pytest.fixture(scope="module")
def real_cloud(tmp_path_factory):
    with real_cloud_in(tmp_path_factory.mktemp("real")) as cloud:
        yield cloud


@pytest.fixture
def real(real_cloud):
    yield real_cloud
    real_cloud.clear()


def test_a_guest_boots_from_an_uploaded_image_and_outlives_its_agent(real):
    server = real.boot(real.upload("first system"), host="libvirt-1")
    assert server.status == "ACTIVE"
    real.await_console(server.id, "first system\n")
    qemu = real.hypervisors[server.host].pid(server.id)

    real.local.supervisor.halt("compute-agent-1", signal.SIGKILL)
    real.local.supervisor.revive("compute-agent-1")
    assert real.server(server.id).status == "ACTIVE"
    assert real.hypervisors[server.host].pid(server.id) == qemu
    real.act(server.id, "reboot", {"type": "SOFT"})
    assert real.settled(server.id).status == "ACTIVE"
    real.await_console(server.id, "first system\nfirst system\n")

    real.act(server.id, "rebuild", {"imageRef": real.upload("second system", POWERS_OFF)})
    real.await_console(server.id, "second system\n")
    until(lambda: real.server(server.id).status == "SHUTOFF", lambda: real.server(server.id))


def test_a_guest_is_rescued_and_comes_back_on_its_own_disk_with_its_image_gone(real):
    image = real.upload("own", WRITES)
    server = real.boot(image, adminPass="first-secret")
    real.await_letters(server.id)
    root = real.root_disk(server.id)
    real.openstack("image", "delete", image)

    reply = real.act(server.id, "rescue", {"rescue_image_ref": real.upload("rescuer")})
    assert real.settled(server.id).status == "RESCUE"
    until(lambda: real.console(server.id).endswith("rescuer\n"), "the rescue system")
    sources = fromstring(real.domain(server.id).XMLDesc()).findall("devices/disk/source")
    rescue_disk, own, drive = (Path(source.get("file")) for source in sources)
    assert (own, drive.parent) == (root, rescue_disk.parent)
    assert reply["adminPass"].encode() in drive.read_bytes()
    written = sectors_written(root)
    assert written > 0

    found = real.compute("GET", f"/servers/{server.id}/diagnostics")
    assert (found["state"], found["hypervisor"], found["num_disks"]) == ("running", "qemu", 3)
    assert found["disk_details"][0]["read_bytes"] > 0 < found["cpu_details"][0]["time"]
    assert found["memory_details"]["maximum"] == 32

    real.act(server.id, "unrescue")
    assert real.settled(server.id).status == "ACTIVE"
    until(lambda: "rescuer\nown\n" in real.console(server.id), "its own system")
    real.await_letters(server.id)
    assert (real.root_disk(server.id), rescue_disk.parent.exists()) == (root, False)

    real.act(server.id, "suspend")
    assert real.settled(server.id).status == "SUSPENDED"
    assert sectors_written(root) > written
    real.act(server.id, "resume")
    assert real.settled(server.id).status == "ACTIVE"
    assert real.await_letters(server.id).count("own\n") == 2  # it has not booted again

    journals = real.local.state.root.rglob("*.journal")
    kept = real.log() + real.domain(server.id).XMLDesc() + "".join(p.read_text() for p in journals)
    assert "first-secret" not in kept
    assert reply["adminPass"] not in kept


def test_threads_have_the_affinity_that_was_claimed(real):
    specs = {"hw:cpu_policy": "mixed", "hw:cpu_dedicated_mask": "1"}
    real.flavor("mixed", 2, specs | {"hw:emulator_threads_policy": "share"})
    real.flavor("pinned", 1, {"hw:cpu_policy": "dedicated"})
    image = real.upload("pins")
    for flavor, pins, affinities in [
        ("mixed", {"1": 1}, ({0: {0}, 1: {1}}, {0})),
        ("pinned", {"0": 1}, ({0: {1}}, {1})),
    ]:
        server = real.boot(image, flavor)
        (cell,) = real.compute("GET", f"/servers/{server.id}/topology")["nodes"]
        assert cell["cpu_pinning"] == pins
        assert real.hypervisors[server.host].affinities(server.id) == affinities
    plain = real.boot(image)
    assert real.hypervisors[plain.host].affinities(plain.id) == ({0: {0}}, {0})


def test_the_late_check_catches_a_domain_that_was_moved_by_hand(real):
    body = {"server_group": {"name": "apart", "policy": "anti-affinity"}}
    hints = {"group": real.compute("POST", "/os-server-groups", body)["server_group"]["id"]}
    image = real.upload("member")
    first = real.boot(image, hints=hints, host="libvirt-1")
    right, wrong = real.hypervisors.values()
    definition = right.domain(first.id).XMLDesc()
    right.domain(first.id).destroy()
    wrong.connection.defineXML(definition).create()

    # The ledger has the first on libvirt-1, so it sends the second to libvirt-2.
    second = real.boot(image, hints=hints)
    assert second.status == "ERROR"
    assert (
        f"Build of instance {second.id} was re-scheduled: "
        "Anti-affinity instance group policy was violated."
    ) in real.log()
    assert wrong.names() == [f"hostler-{first.id}"]
    assert wrong.domain(first.id).isActive()
    wrong.clear()


def test_a_name_and_metadata_stay_text_in_xml_and_paths(real):
    text = "../../x</title><name>'a' \"b\" &amp;"
    server = real.boot(real.upload("names"), name=text, metadata={"note": f"{text}\nforged line"})
    assert (server.status, server.body["name"]) == ("ACTIVE", text)
    definition = fromstring(real.hypervisors[server.host].domain(server.id).XMLDesc())
    assert definition.findtext("title") == text
    assert definition.findtext("name") == f"hostler-{server.id}"
    (home,) = real.local.state.root.glob("hosts/*/guests/*")
    assert home.name == server.id
    assert not list(real.local.state.root.parent.rglob("x<*"))
    assert "\nforged line" not in real.log()


def test_the_client_live_migrates_a_guest_that_goes_on_writing(real):
    server = real.boot(real.upload("up", WRITES), host="libvirt-1")
    before = real.await_letters(server.id)

    real.openstack("server", "migrate", "--live-migration", server.id)

    moved = real.settled(server.id)
    assert (moved.status, moved.host) == ("ACTIVE", "libvirt-2")
    assert real.migrations(server.id) == ["completed"]
    assert real.hypervisors["libvirt-1"].names() == []
    assert not list(real.local.state.root.glob("hosts/libvirt-1/guests/*"))
    real.await_letters(server.id)
    real.domain(server.id).suspend()
    # One boot, no letter lost or repeated, and a sector for each: both hosts' writes are there.
    output = real.console(server.id)
    count = len(output.removeprefix("up\n"))
    assert output.startswith(before)
    assert output == "up\n" + letters(count)
    assert sectors_written(real.root_disk(server.id)) - count in (0, 1)


def test_a_second_guest_reads_what_the_first_wrote_before_its_snapshot(real):
    first = real.boot(real.upload("up", WRITES), host="libvirt-1")
    until(lambda: len(real.console(first.id)) > 8, "the guest to write")
    written = len(real.console(first.id).removeprefix("up\n"))

    real.openstack("server", "image", "create", "--wait", "--name", "saved", first.id)

    assert real.settled(first.id).status == "ACTIVE"
    output = real.await_letters(first.id)
    assert output == "up\n" + letters(len(output) - 3)  # it has neither stopped nor booted again
    real.compute("DELETE", f"/servers/{first.id}")
    (image,) = real.images(name="saved")
    assert (image["disk_format"], image["virtual_size"]) == ("qcow2", 2**30)
    assert "img_hv_type" not in image

    # It reads sectors until one lacks its number, and goes on counting from there.
    second = real.boot(image["id"], host="libvirt-2")
    real.await_letters(second.id)
    real.domain(second.id).suspend()
    own = real.console(second.id).removeprefix("up\n")
    total = sectors_written(real.root_disk(second.id))
    assert total - len(own) >= written
    assert own in (letters(total)[-len(own) :], letters(total - 1)[-len(own) :])


def test_a_flavors_limits_and_watchdog_reach_its_guest(real):
    specs = {"quota:disk_read_iops_sec": "900", "hw:watchdog_action": "reset", "scs:name-v2": "x"}
    real.flavor("limited", extra_specs=specs)
    server = real.boot(real.upload("limited"), "limited")
    real.await_console(server.id, "limited\n")
    assert real.domain(server.id).blockIoTune("vda")["read_iops_sec"] == 900
    watchdog = fromstring(real.domain(server.id).XMLDesc()).find("devices/watchdog")
    assert watchdog.get("action") == "reset"
