"""Writes this release's fixture: python -m tests.upgrades.record

A released fixture is never written again. Later releases must be able to take over from it.
"""

import base64
import configparser
import shutil
import sqlite3
import tempfile
from contextlib import chdir, closing, contextmanager
from pathlib import Path
from unittest import mock

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from compute_agent.drivers.simulated import SimulatedDriver
from hostler.auth.bootstrap import ensure_account
from hostler.ledger.migrations import migrate
from tests.support.hypervisor import Hypervisor
from tests.support.waiting import until
from tests.upgrades.cloud import NETWORK, PASSWORD, ThreadedCloud
from tests.upgrades.releases import FOLDER, as_the_recorded_agent

_PINNED = {"hw:cpu_policy": "dedicated", "hw:mem_page_size": "2MB"}


@contextmanager
def _relative_handoffs(folder):
    """A simulated host names its folder in a move, and a fixture keeps no path of this machine."""
    prepare = SimulatedDriver.prepare

    def relative(*arguments):
        return str(Path(prepare(*arguments)).relative_to(folder))

    with chdir(folder), mock.patch.object(SimulatedDriver, "prepare", relative):
        yield


def _catalogue(admin, demo):
    for name, vcpus in ("small", 1), ("wider", 2), ("pinned", 2), ("vast", 999):
        flavor = {"id": name, "name": name, "vcpus": vcpus, "ram": 1024, "disk": 1}
        admin.post("/flavors", {"flavor": flavor})
    admin.post("/flavors/pinned/os-extra_specs", {"extra_specs": _PINNED})
    admin.put(f"/os-quota-sets/{demo.project_id}", {"quota_set": {"instances": 20}})
    made = admin.post("/os-aggregates", {"aggregate": {"name": "fast"}}).json["aggregate"]
    path = f"/os-aggregates/{made['id']}/action"
    admin.post(path, {"add_host": {"host": "numa-1"}})
    admin.post(path, {"set_metadata": {"metadata": {"disks": "ssd"}}})

    form = serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    public_key = Ed25519PrivateKey.generate().public_key().public_bytes(*form).decode()
    demo.post("/os-keypairs", {"keypair": {"name": "laptop", "public_key": public_key}})


def _image(user, name):
    image = {"name": name, "disk_format": "raw", "container_format": "bare", "os_distro": "none"}
    image_id = user.post("/image/v2/images", image).json["id"]
    user.put(f"/image/v2/images/{image_id}/file", b"[]" * 512)
    return image_id


def _host_of(admin, server_id):
    return admin.get(f"/servers/{server_id}").json["server"]["OS-EXT-SRV-ATTR:host"]


def _leases(admin, image_id):
    """Leaves those that `releases.LEASES` lists. Two large servers take both plain hosts."""

    def submit(name, count=2, memory_mb=9000, **terms):
        resources = {"cpu": 0.4, "memory_mb": memory_mb, "disk_gb": 1}
        lease = {"name": name, "count": count, "image": image_id, "resources": resources}
        admin.post("/leases", {"lease": lease | terms}, expect=201)

    submit("suspended", start="best_effort", duration="100:00:00", preemptible=True)
    admin.await_leases(suspended="running")
    submit("ended", start="+00:00:04", duration=2)
    admin.await_leases(ended="ended", suspended="running")
    submit("running", start="+00:00:04")
    admin.await_leases(running="running", suspended="suspended")
    submit("queued", start="best_effort", duration=3600)
    submit("reserved", 1, 512, start="2100-01-01T00:00:00Z", duration=3600)
    admin.get(f"/leases/{admin.leases()['queued']['id']}")


def _moves(admin, demo, unconfirmed, moving):
    """Leaves one awaiting its confirm, and the other on the host that will be drained."""
    for server_id, action, arguments in (
        (moving, "migrate", None),
        (moving, "revertResize", None),
        (moving, "migrate", None),
        (moving, "confirmResize", None),
        (moving, "os-migrateLive", {"host": "numa-1", "block_migration": "auto"}),
        (unconfirmed, "resize", {"flavorRef": "wider"}),
    ):
        admin.act(server_id, action, arguments)
        demo.settled()
    admin.post("/hostler/rebalance", {"dry_run": True})
    admin.get("/hostler/headroom")


def _live(cloud):
    """Leaves a server in each of the states that `releases.SERVERS` lists."""
    for name, role in ("admin", "admin"), ("demo", "member"):
        ensure_account(cloud.ledger, name, PASSWORD, name, role)
    scheduler, agent = cloud.start_scheduler(), cloud.start_agent()
    admin, demo = cloud.log_in("admin"), cloud.log_in("demo")
    _catalogue(admin, demo)
    image_id = _image(demo, "tiny")

    def boot(name, flavor="small", **fields):
        return demo.boot(name, flavorRef=flavor, imageRef=image_id, **fields)

    group = {"server_group": {"name": "apart", "policy": "anti-affinity"}}
    hints = {"group": demo.post("/os-server-groups", group).json["server_group"]["id"]}
    web = boot(
        "web",
        hints=hints,
        networks=[{"uuid": NETWORK, "fixed_ip": "192.0.2.10"}],
        key_name="laptop",
        user_data=base64.b64encode(b"#cloud-config\n").decode(),
        metadata={"tier": "front"},
        tags=["blue"],
    )
    boot("pinned", "pinned")
    boot("refused", "vast")
    stopped = boot("stopped", hints=hints)
    deleted, deleting, died = map(boot, ("deleted", "deleting", "died"))
    demo.settled()
    demo.act(stopped, "os-stop")
    demo.delete(f"/servers/{deleted}")
    for action, arguments in (
        ("os-stop", None),
        ("os-start", None),
        ("reboot", {"type": "SOFT"}),
        ("reboot", {"type": "HARD"}),
        ("rebuild", {"imageRef": image_id}),
        ("os-getConsoleOutput", {}),
        ("lock", {"locked_reason": "in use"}),
    ):
        demo.act(web, action, arguments)
        demo.settled()
    host = _host_of(admin, died)
    Hypervisor(Path(cloud.conf.simulated.hypervisor_path), host).set_power(died, "off")
    until(lambda: demo.servers()["died"]["status"] == "SHUTOFF", demo.servers)
    admin.post("/hostler/explain", {"flavor_id": "vast"})
    other = _image(demo, "other")
    demo.act(stopped, "rebuild", {"imageRef": other})
    demo.settled()
    unconfirmed, moving = map(boot, ("unconfirmed", "moving"))
    demo.settled()
    _moves(admin, demo, unconfirmed, moving)
    with cloud.start_periodic_tasks():
        _leases(admin, _image(admin, "leased"))

    agent.stop()
    demo.delete(f"/servers/{deleting}")
    admin.post("/hostler/drain", {"host": "numa-1"})
    with cloud.start_periodic_tasks():
        until(lambda: admin.moves()[0]["status"] == "preparing", admin.moves)
    building = boot("building")
    until(lambda: _host_of(admin, building), "a placement")
    scheduler.stop()
    cloud.operations.dispatcher.drive = lambda _: None  # no scheduler would answer
    boot("waiting")


def record(release):
    with tempfile.TemporaryDirectory() as name, as_the_recorded_agent():
        folder = Path(name)
        connection = f"sqlite:///{folder}/ledger.db"
        migrate.upgrade(connection)
        with _relative_handoffs(folder), ThreadedCloud(folder, connection) as cloud:
            _live(cloud)
        release.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(folder / "ledger.db")) as database:
            lines = "\n".join(database.iterdump()).splitlines()
        (release / "ledger.sql").write_text("".join(f"{line.rstrip()}\n" for line in lines))
        shutil.copyfile(folder / "compute-agent.journal", release / "compute-agent.journal")


if __name__ == "__main__":
    setup = configparser.ConfigParser()
    setup.read(Path(__file__).parents[2] / "setup.cfg")
    record(FOLDER / setup["metadata"]["version"])
