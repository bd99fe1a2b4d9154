"""A `hostler up` with default options, and its users as a client's clouds.yaml names them."""

import os
import secrets
import shutil
import subprocess

import pytest
import yaml

from hostler.cli.local.cloud import LocalCloud
from hostler.cli.local.settings import UpOptions
from tests.upgrades.record_state_folder import log_in

COLLECTIONS = ("networks", "subnets", "ports", "routers", "floatingips", "security-groups")


class User:
    """Runs programs in a folder of its own, which holds its clouds.yaml."""

    def __init__(self, admin, entry, folder):
        self.admin, self.entry, self.folder = admin, entry, folder
        (folder / "clouds.yaml").write_text(yaml.safe_dump({"clouds": {"test": entry}}))

    def run(self, program, *arguments, **variables):
        environment = {k: v for k, v in os.environ.items() if not k.startswith(("OS_", "PYTHON"))}
        environment |= {
            "HOME": str(self.folder),
            "OS_CLIENT_CONFIG_FILE": str(self.folder / "clouds.yaml"),
            "OS_CLOUD": "test",
            "CHECKPOINT_DISABLE": "1",  # or OpenTofu's provider and Packer look for updates
        }
        done = subprocess.run(
            [program, *arguments],
            cwd=self.folder,
            env=environment | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=240,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def everything(self):
        """What the whole cloud holds, with revisions. A default group comes unasked, and stays."""
        found = {
            "servers": self.admin.compute("GET", "/servers", all_tenants=1)["servers"],
            "images": self.admin.image("GET", "/v2/images")["images"],
        }
        for path in COLLECTIONS:
            found[path] = self.admin.network("GET", f"/{path}")[path.replace("-", "_")]
        return {
            (kind, each["id"]): (each.get("name"), each.get("revision_number"))
            for kind, some in found.items()
            for each in some
            if (kind, each.get("name")) != ("security-groups", "default")
        }

    def address_types(self, name):
        servers = self.admin.compute("GET", "/servers/detail", all_tenants=1, name=name)["servers"]
        (addresses,) = (server["addresses"] for server in servers)
        return {
            name: [each["OS-EXT-IPS:type"] for each in some] for name, some in addresses.items()
        }


def tool(name):
    """CI does not install these, so they may be missing there too."""
    variable = f"HOSTLER_TEST_{name.upper().replace('-', '_')}"
    found = shutil.which(os.environ.get(variable, name))
    return found or pytest.skip(f"{name} is not on PATH, and {variable} does not name it")


@pytest.fixture(scope="module")
def local(tmp_path_factory, cheap_hashes):
    with LocalCloud(tmp_path_factory.mktemp("clients") / "cloud", UpOptions(port=0)) as cloud:
        yield cloud
    assert not any("Traceback" in log.read_text() for log in cloud.state.log.iterdir())


@pytest.fixture(params=["member", "admin"])
def user(request, local, tmp_path):
    """The member's project is new. Either must leave the cloud as it was."""
    entry = yaml.safe_load((local.state.root / "clouds.yaml").read_text())["clouds"]["hostler"]
    with log_in(local) as admin:
        if request.param == "member":
            entry["auth"] |= new_member(admin)
        user = User(admin, entry, tmp_path)
        before = user.everything().keys()
        yield user
        assert user.everything().keys() == before
        assert admin.compute("GET", "/hostler/audit")["violations"] == []


def new_member(admin):
    name, password = secrets.token_hex(4), secrets.token_hex(16)
    project = admin.identity("POST", "/projects", {"project": {"name": name}})["project"]
    user = admin.identity("POST", "/users", {"user": {"name": name, "password": password}})["user"]
    (role,) = admin.identity("GET", "/roles", name="member")["roles"]
    admin.identity("PUT", f"/projects/{project['id']}/users/{user['id']}/roles/{role['id']}")
    return {"username": name, "password": password, "project_name": name}
