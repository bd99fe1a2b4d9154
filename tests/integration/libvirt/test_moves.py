"""Every kind of move of a real guest, through the Compute API."""

import os
import signal
from contextlib import contextmanager, suppress

import pytest

from tests.support.processes.real_cloud import real_cloud_in
from tests.support.samples.boot_images import RESTLESS, WRITES, letters, sectors_written
from tests.support.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("real-guests")]

GIB = 2**30
PAUSED = 3  # among libvirt's states
LIVE = {"host": None, "block_migration": "auto"}
FIRST, SECOND = "libvirt-1", "libvirt-2"
STORAGE = ["local", "shared"]


@contextmanager
def cloud_on(kind_of_storage, tmp_path_factory, more_options, bandwidth=1):
    folder, storage = tmp_path_factory.mktemp("real"), tmp_path_factory.mktemp("storage")
    shared = kind_of_storage == "shared"
    options = (
        f"shared_storage_path = {storage}\n" * shared + f"live_migration_bandwidth = {bandwidth}\n"
    )
    with real_cloud_in(folder, options + more_options) as cloud:
        cloud.shared, cloud.storage = shared, storage
        cloud.flavor("larger", disk=2, ram=48)
        yield cloud
    assert [path.name for path in storage.iterdir()] == [".storage-id"] * shared


@pytest.fixture(scope="module", params=STORAGE)
def real_cloud(request, tmp_path_factory):
    options = "[DEFAULT]\nallow_resize_to_same_host = true\n"
    with cloud_on(request.param, tmp_path_factory, options) as cloud:
        yield cloud


@pytest.fixture
def real(real_cloud):
    yield real_cloud
    for host in real_cloud.hypervisors:
        set_service(real_cloud, host, status="enabled")
    real_cloud.clear()


def boot(real, program=WRITES):
    server = real.boot(real.upload("up", program), host=FIRST)
    real.await_letters(server.id)
    return server.id


def do(real, server_id, action, arguments=None):
    real.act(server_id, action, arguments)
    server = real.settled(server_id)
    return server.status, server.host


def set_service(real, host, **fields):
    (service,) = real.compute("GET", f"/os-services?host={host}")["services"]
    real.compute("PUT", f"/os-services/{service['id']}", fields)


def set_out(real, server_id):
    """Begin a live migration of a restless guest, which cannot end by itself."""
    real.act(server_id, "os-migrateLive", LIVE)
    domain = real.domain(server_id)
    until(lambda: domain.jobStats().get("memory_processed"), "the guest to set out")


def assert_never_interrupted(real, server_id):
    output = real.await_letters(server_id)
    assert output == "up\n" + letters(len(output) - 3)


def assert_only_on(real, server_id, host):
    """It has one domain and one set of disks, and the other host holds nothing."""
    server = real.settled(server_id)
    assert (server.status, server.host) == ("ACTIVE", host)
    for name, daemon in real.hypervisors.items():
        assert (len(daemon.names()), daemon.connection.listAllStoragePools()) == (name == host, [])
    disks = real.root_disk(server_id).parent
    found = {*real.local.state.root.glob("hosts/*/guests/*/*"), *real.storage.glob("*/*")}
    assert found == {disks, disks.with_name(f"held-by-{host}")}
    real.await_violations()


def test_a_cold_migration_is_reverted_and_another_confirmed(real):
    server_id = boot(real)
    assert do(real, server_id, "migrate") == ("VERIFY_RESIZE", SECOND)
    first, second = real.await_letters(server_id).split("up\n")[1:]
    # It went on from the last sector that it wrote, whose letter the power cut may have cost.
    assert second[0] in letters(len(first) + 2)[-2:]
    do(real, server_id, "revertResize")
    assert_only_on(real, server_id, FIRST)
    real.await_letters(server_id)

    assert do(real, server_id, "migrate") == ("VERIFY_RESIZE", SECOND)
    do(real, server_id, "confirmResize")
    assert_only_on(real, server_id, SECOND)
    real.await_letters(server_id)
    assert real.migrations(server_id) == ["confirmed", "reverted"]


@pytest.mark.parametrize("host", [SECOND, FIRST], ids=["across", "in-place"])
def test_a_resize_is_reverted_and_another_confirmed(real, host):
    def size():
        domain = real.domain(server_id)
        return domain.blockInfo("vda")[0], domain.maxMemory() // 1024

    def assert_goes_on_after(sectors):
        assert real.await_letters(server_id).split("up\n")[-1][0] == letters(sectors + 1)[-1]

    server_id = boot(real)
    root = real.root_disk(server_id)
    set_service(real, FIRST if host == SECOND else SECOND, status="disabled")
    for decision in ("revertResize", "confirmResize"):
        assert do(real, server_id, "resize", {"flavorRef": "larger"}) == ("VERIFY_RESIZE", host)
        kept = sectors_written(root)
        assert_goes_on_after(kept)
        assert size() == (2 * GIB, 48)
        do(real, server_id, decision)
        if decision == "revertResize":
            assert_only_on(real, server_id, FIRST)
            assert_goes_on_after(kept)
            assert (real.root_disk(server_id), size()) == (root, (GIB, 32))
    assert_only_on(real, server_id, host)
    real.domain(server_id).suspend()
    assert sectors_written(real.root_disk(server_id)) > kept
    real.domain(server_id).resume()
    assert (size(), real.migrations(server_id)) == ((2 * GIB, 48), ["confirmed", "reverted"])


def test_a_guest_that_its_destination_cannot_define_is_started_again_on_its_source(real):
    server_id = boot(real)
    namesake = real.hypervisors[SECOND].connection.defineXML(
        f"<domain type='qemu'><name>hostler-{server_id}</name><memory>1024</memory>"
        "<os><type>hvm</type></os></domain>"
    )
    assert do(real, server_id, "migrate") == ("ACTIVE", FIRST)
    namesake.undefine()
    assert_only_on(real, server_id, FIRST)
    assert real.migrations(server_id) == ["error"]
    assert real.await_letters(server_id).count("up\n") == 2


@pytest.mark.parametrize("status", ["cancelled", "error"])
def test_a_live_migration_that_is_aborted_or_breaks_leaves_the_guest_running(real, status):
    server_id = boot(real, RESTLESS)
    set_out(real, server_id)
    if status == "cancelled":
        (migration,) = real.compute("GET", f"/servers/{server_id}/migrations")["migrations"]
        real.compute("DELETE", f"/servers/{server_id}/migrations/{migration['id']}")
    else:
        real.hypervisors[SECOND].domain(server_id).destroy()
    assert_only_on(real, server_id, FIRST)
    assert real.migrations(server_id) == [status]
    assert_never_interrupted(real, server_id)


def test_a_live_migration_outlives_both_its_agents(real):
    server_id = boot(real, RESTLESS)
    set_out(real, server_id)
    for agent in ("compute-agent-1", "compute-agent-2"):
        real.local.supervisor.halt(agent, signal.SIGKILL)
        real.local.supervisor.revive(agent)
    real.hypervisors[FIRST].let_converge(server_id)
    assert_only_on(real, server_id, SECOND)
    assert real.migrations(server_id) == ["completed"]
    assert_never_interrupted(real, server_id)


def test_a_forced_live_migration_ends_though_its_agent_dies(real):
    server_id = boot(real, RESTLESS)
    set_out(real, server_id)
    (migration,) = real.compute("GET", f"/servers/{server_id}/migrations")["migrations"]
    path = f"/servers/{server_id}/migrations/{migration['id']}/action"
    real.compute("POST", path, {"force_complete": None})
    source = real.hypervisors[FIRST].domain(server_id)
    until(lambda: source.state()[0] == PAUSED, "the guest to be paused")
    real.local.supervisor.halt("compute-agent-1", signal.SIGKILL)
    real.local.supervisor.revive("compute-agent-1")
    assert_only_on(real, server_id, SECOND)
    assert real.migrations(server_id) == ["completed"]
    assert_never_interrupted(real, server_id)


def test_a_delete_during_a_live_migration_leaves_nothing(real):
    set_out(real, boot(real, RESTLESS))
    real.clear()
    assert not list(real.storage.glob("*/"))


def test_a_host_that_returns_after_an_evacuation_removes_only_its_own(real):
    server_id = boot(real)
    root = real.root_disk(server_id)
    real.local.supervisor.halt("compute-agent-1", signal.SIGKILL)
    real.domain(server_id).destroy()
    set_service(real, FIRST, forced_down=True)
    assert do(real, server_id, "evacuate", {})[1] == SECOND
    real.local.supervisor.revive("compute-agent-1")
    until(lambda: not (root.parents[1] / f"held-by-{FIRST}").exists(), "the stale guest to go")
    until(lambda: root.exists() == real.shared, "its disks to go, if they are its own")
    set_service(real, FIRST, forced_down=False)
    if real.server(server_id).status == "SHUTOFF":
        do(real, server_id, "os-start")
    assert_only_on(real, server_id, SECOND)
    assert real.await_letters(server_id).count("up\n") == (2 if real.shared else 1)


@pytest.mark.parametrize("storage", STORAGE)
def test_a_live_migration_is_given_up_only_when_it_stops_advancing(storage, tmp_path_factory):
    with cloud_on(storage, tmp_path_factory, "[moves]\nlive_migration_timeout = 8\n") as real:
        server_id = boot(real, RESTLESS)
        real.act(server_id, "os-migrateLive", LIVE)
        domain = real.domain(server_id)
        until(lambda: domain.jobStats().get("time_elapsed", 0) > 12_000, "its limit to pass")
        receiver = real.hypervisors[SECOND].pid(server_id)
        os.kill(receiver, signal.SIGSTOP)
        try:
            # Not QEMU's word: it answers nobody while it waits to end the copy of a disk.
            until(lambda: "Aborting the live migration" in real.log(), "the abort", timeout=180)
        finally:
            with suppress(ProcessLookupError):
                os.kill(receiver, signal.SIGCONT)
        assert_only_on(real, server_id, FIRST)
        assert real.migrations(server_id) == ["error"]
        assert "made no progress for 8 s" in real.log()
        assert_never_interrupted(real, server_id)
        real.clear()
