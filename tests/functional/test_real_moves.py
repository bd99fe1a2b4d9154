"""Every kind of move of a real guest, through the Compute API."""

import signal

import pytest

from tests.support.boot_images import WRITES, letters, sectors_written
from tests.support.real_cloud import real_cloud_in
from tests.support.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("real-guests")]

GIB = 2**30
LIVE = {"host": None, "block_migration": "auto"}


@pytest.fixture(scope="module", params=["local", "shared"])
def real_cloud(request, tmp_path_factory):
    folder, storage = tmp_path_factory.mktemp("real"), tmp_path_factory.mktemp("storage")
    options = "live_migration_bandwidth = 1\n[DEFAULT]\nallow_resize_to_same_host = true\n"
    if request.param == "shared":
        options = f"shared_storage_path = {storage}\n{options}"
    with real_cloud_in(folder, options) as cloud:
        cloud.shared = request.param == "shared"
        cloud.flavor("larger", disk=2, ram=48)
        cloud.flavor("swaps", swap=12)
        yield cloud
    assert [path.name for path in storage.iterdir()] == [".storage-id"] * cloud.shared


@pytest.fixture
def real(real_cloud):
    yield real_cloud
    real_cloud.clear()


def boot(real, flavor="plain"):
    server = real.boot(real.upload("up", WRITES), flavor, host="libvirt-1")
    real.await_letters(server.id)
    return server.id


def do(real, server_id, action, arguments=None):
    real.act(server_id, action, arguments)
    server = real.settled(server_id)
    return server.status, server.host


def assert_never_interrupted(real, server_id):
    output = real.await_letters(server_id)
    assert output == "up\n" + letters(len(output) - 3)


def test_a_cold_migration_is_confirmed_and_a_resize_reverted(real):
    server_id = boot(real)
    assert do(real, server_id, "migrate") == ("VERIFY_RESIZE", "libvirt-2")
    assert do(real, server_id, "confirmResize") == ("ACTIVE", "libvirt-2")
    first, second = real.await_letters(server_id).split("up\n")[1:]
    # It went on from the last sector that it wrote, whose letter the power cut may have cost.
    assert second[0] in letters(len(first) + 2)[-2:]

    root = real.root_disk(server_id)
    assert do(real, server_id, "resize", {"flavorRef": "larger"})[0] == "VERIFY_RESIZE"
    real.await_letters(server_id)
    assert real.domain(server_id).blockInfo("vda")[0] == 2 * GIB
    kept = sectors_written(root)
    assert kept >= len(first + second)
    assert do(real, server_id, "revertResize") == ("ACTIVE", "libvirt-2")
    assert real.await_letters(server_id).split("up\n")[-1][0] == letters(kept + 1)[-1]
    assert (real.root_disk(server_id), real.domain(server_id).blockInfo("vda")[0]) == (root, GIB)
    assert real.migrations(server_id) == ["reverted", "confirmed"]


def test_a_live_migration_is_aborted_and_another_outlives_its_agents(real):
    def begin():
        real.act(server_id, "os-migrateLive", LIVE)
        until(real.hypervisors["libvirt-2"].names, "the guest to set out")

    server_id = boot(real, "swaps")
    if not real.shared:  # only a disk makes it slow enough to be aborted for sure
        with real.root_disk(server_id).with_name("swap.raw").open("r+b") as swap:
            swap.write(b"x" * 12 * 2**20)
        begin()
        (migration,) = real.compute("GET", f"/servers/{server_id}/migrations")["migrations"]
        real.compute("DELETE", f"/servers/{server_id}/migrations/{migration['id']}")
        assert real.settled(server_id).host == "libvirt-1"
        assert real.migrations(server_id) == ["cancelled"]
        assert real.hypervisors["libvirt-2"].names() == []
    begin()
    for agent in ("compute-agent-1", "compute-agent-2"):
        real.local.supervisor.halt(agent, signal.SIGKILL)
        real.local.supervisor.revive(agent)
    assert real.settled(server_id).host == "libvirt-2"
    assert real.migrations(server_id)[0] == "completed"
    assert_never_interrupted(real, server_id)


def test_a_host_that_returns_after_an_evacuation_removes_only_its_own(real):
    def force_down(down):
        services = real.compute("GET", "/os-services?host=libvirt-1")["services"]
        real.compute("PUT", f"/os-services/{services[0]['id']}", {"forced_down": down})

    server_id = boot(real)
    root = real.root_disk(server_id)
    real.local.supervisor.halt("compute-agent-1", signal.SIGKILL)
    real.domain(server_id).destroy()
    force_down(True)
    assert do(real, server_id, "evacuate", {})[1] == "libvirt-2"
    real.local.supervisor.revive("compute-agent-1")
    until(lambda: not (root.parents[1] / "held-by-libvirt-1").exists(), "the stale guest to go")
    until(lambda: root.exists() == real.shared, "its disks to go, if they are its own")
    force_down(False)
    assert real.hypervisors["libvirt-1"].names() == []
    if real.server(server_id).status == "SHUTOFF":
        do(real, server_id, "os-start")
    assert real.await_letters(server_id).count("up\n") == (2 if real.shared else 1)
