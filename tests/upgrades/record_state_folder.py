"""Writes a state folder of `hostler up`, and a backup of it, with tasks in flight.

python -m tests.upgrades.record_state_folder tests/upgrades/state_folders/RELEASE.tar.gz
"""

import signal
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import requests

from hostler.cli.client import Client
from hostler.cli.local.cloud import LocalCloud
from hostler.cli.local.settings import UpOptions
from tests.support.waiting import until

IMAGE_DATA = b"[]" * 512
_OPTIONS = "[network.default]\ncidr = 192.0.2.0/24\n[quota]\ninstances = 30\n"


def log_in(cloud):
    return Client(**cloud.admin.auth(cloud.url))


def states(client):
    servers = client.compute("GET", "/servers/detail")["servers"]
    return {each["name"]: (each["status"], each["OS-EXT-STS:task_state"]) for each in servers}


def image_file(cloud, client, method, image_id, data=None):
    headers = {
        "X-Auth-Token": client.session.get_token(),
        "Content-Type": "application/octet-stream",
    }
    url = f"{cloud.url}/image/v2/images/{image_id}/file"
    with requests.Session() as session:
        session.trust_env = False
        answer = session.request(method, url, data=data, headers=headers)
    answer.raise_for_status()
    return answer.content


def _live(cloud, admin):
    image = {"name": "tiny", "disk_format": "raw", "container_format": "bare"}
    image_id = admin.image("POST", "/v2/images", image)["id"]
    image_file(cloud, admin, "PUT", image_id, IMAGE_DATA)

    def boot(name, **hints):
        server = {"name": name, "flavorRef": "1", "imageRef": image_id, "networks": "auto"}
        body = {"server": server, "os:scheduler_hints": hints}
        return admin.compute("POST", "/servers", body)["server"]["id"]

    def act(name, action, arguments=None):
        admin.compute("POST", f"/servers/{ids[name]}/action", {action: arguments})

    names = "running", "stopping", "deleting", "rebuilding", "moving", "resizing"
    ids = {name: boot(name) for name in names}
    until(lambda: set(states(admin).values()) == {("ACTIVE", None)}, lambda: states(admin))
    boot("reserved", start="2100-01-01 00:00:00", duration="01:00:00")
    until(lambda: admin.compute("GET", "/leases")["leases"][0]["state"] == "reserved", "a booking")

    cloud.supervisor.halt("compute-agent-1", signal.SIGKILL)
    boot("building")
    act("stopping", "os-stop")
    act("rebuilding", "rebuild", {"imageRef": image_id})
    act("moving", "os-migrateLive", {"host": None, "block_migration": "auto"})
    act("resizing", "resize", {"flavorRef": "2"})
    admin.compute("DELETE", f"/servers/{ids['deleting']}")
    until(lambda: states(admin)["building"] == ("BUILD", "spawning"), lambda: states(admin))


def _anonymous(member):
    member.uname = member.gname = ""
    member.uid = member.gid = 0
    return member


def record(archive):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "options.conf").write_text(_OPTIONS)
        request = UpOptions(port=0, hosts=3, config_files=(folder / "options.conf",))
        with LocalCloud(folder / "cloud", request) as cloud, log_in(cloud) as admin:
            _live(cloud, admin)
            options = ["--config-file", cloud.state.config_file("conductor-1")]
            hostler = Path(sys.executable).with_name("hostler")
            subprocess.run([hostler, "db", "backup", folder / "backup", *options], check=True)
        # The other folders name this machine's paths, and every start writes them again.
        with tarfile.open(archive, "w:gz") as packed:
            for kept in "backup", "cloud/data", "cloud/hypervisors":
                packed.add(folder / kept, kept, filter=_anonymous)


if __name__ == "__main__":
    record(sys.argv[1])
