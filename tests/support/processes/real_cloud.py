"""A cloud of two private hypervisors."""

import os
import shutil
import subprocess
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from xml.etree.ElementTree import fromstring

from hostler.cli.client import Client
from hostler.cli.local.cloud import LocalCloud
from hostler.cli.local.settings import UpOptions
from hostler.conf.networks import declared_networks
from tests.support.private_servers.libvirtd import Libvirtd
from tests.support.samples.boot_images import OBEYS, boot_image
from tests.support.services import require
from tests.support.user import Server
from tests.support.waiting import until

OPTIONS = """
[DEFAULT]
report_interval = 1
[libvirt]
virt_type = qemu
shutdown_timeout = 2
cpu_shared_set = 0
cpu_dedicated_set = 1
"""


class RealCloud:
    def __init__(self, local, client, hypervisors):
        self.local, self.compute, self._client = local, client.compute, client
        self.hypervisors, self.image = hypervisors, client.image

    def upload(self, line, then=OBEYS):
        return self.upload_disk(line, boot_image(line, then))

    def upload_disk(self, name, data):
        fields = {"name": name, "disk_format": "raw", "container_format": "bare"}
        image_id = self._client.image("POST", "/v2/images", fields)["id"]
        headers = {"Content-Type": "application/octet-stream"}
        url = f"{self.local.url}/image/v2/images/{image_id}/file"
        self._client.session.put(url, data=data, headers=headers)
        return image_id

    def create(self, noun, **fields):
        """A resource of the Networking API."""
        url = f"{self.local.url}/network/v2.0/{noun}s"
        answer = self._client.session.post(url, json={noun: fields})
        return answer.json()[noun]

    def images(self, **filters):
        return self._client.image("GET", "/v2/images", **filters)["images"]

    def flavor(self, name, vcpus=1, extra_specs=None, **sizes):
        flavor = {"id": name, "name": name, "vcpus": vcpus, "ram": 32, "disk": 1} | sizes
        self.compute("POST", "/flavors", {"flavor": flavor})
        if extra_specs:
            self.compute("POST", f"/flavors/{name}/os-extra_specs", {"extra_specs": extra_specs})

    def boot(self, image, flavor="plain", hints=None, **fields):
        server = {"name": "web", "imageRef": image, "flavorRef": flavor, "networks": "none"}
        body = {"server": server | fields} | ({"os:scheduler_hints": hints} if hints else {})
        return self.settled(self.compute("POST", "/servers", body)["server"]["id"])

    def server(self, server_id):
        return Server.of(self.compute("GET", f"/servers/{server_id}")["server"])

    def settled(self, server_id):
        until(lambda: self.server(server_id).task is None, lambda: self.server(server_id))
        return self.server(server_id)

    def act(self, server_id, action, arguments=None):
        return self.compute("POST", f"/servers/{server_id}/action", {action: arguments})

    def openstack(self, *arguments):
        program = shutil.which("openstack")
        require(program, "the openstack client is missing: see .ci/run")
        environment = {k: v for k, v in os.environ.items() if not k.startswith(("OS_", "PYTHON"))}
        environment["OS_CLIENT_CONFIG_FILE"] = str(self.local.state.root / "clouds.yaml")
        command = [program, "--os-cloud", "hostler", *arguments]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr

    def migrations(self, server_id):
        found = self.compute("GET", f"/os-migrations?instance_uuid={server_id}")["migrations"]
        return [each["status"] for each in found]

    def console(self, server_id):
        return self.act(server_id, "os-getConsoleOutput", {})["output"]

    def await_console(self, server_id, text):
        until(
            lambda: self.console(server_id) == text,
            lambda: f"{text!r}, and not {self.console(server_id)!r}",
        )

    def await_letters(self, server_id):
        """Returns its console once a guest that counts has gone on."""
        before = sum(map(str.isupper, self.console(server_id)))
        until(lambda: sum(map(str.isupper, self.console(server_id))) > before + 1, "more letters")
        return self.console(server_id)

    def domain(self, server_id):
        return self.hypervisors[self.server(server_id).host].domain(server_id)

    def root_disk(self, server_id):
        source = fromstring(self.domain(server_id).XMLDesc()).find("devices/disk/source")
        return Path(source.get("file"))

    def await_violations(self, *codes):
        def found():
            return {each["code"] for each in self.compute("GET", "/hostler/audit")["violations"]}

        until(lambda: found() == set(codes), found)

    def log(self):
        return "".join(path.read_text() for path in self.local.state.log.glob("*.log"))

    def clear(self):
        """Delete its servers, which must leave no domain and no disk."""
        for server in self.compute("GET", "/servers")["servers"]:
            self.compute("DELETE", f"/servers/{server['id']}")
        until(lambda: not self.compute("GET", "/servers")["servers"], "the servers to go")
        for hypervisor in self.hypervisors.values():
            assert (hypervisor.names(), hypervisor.connection.listAllStoragePools()) == ([], [])
        assert not list(self.local.state.root.glob("hosts/*/guests/*"))
        self.await_violations()
        assert "Traceback" not in self.log()


@contextmanager
def real_cloud_in(folder, more_options=""):
    """`more_options` are lines for [libvirt]."""
    (folder / "options.conf").write_text(OPTIONS + more_options)
    with ExitStack() as held:
        first = held.enter_context(closing(Libvirtd()))
        second = held.enter_context(closing(Libvirtd(like=first)))
        uris, files = (first.uri, second.uri), (folder / "options.conf",)
        request = UpOptions(port=0, libvirt=uris, config_files=files)
        local = held.enter_context(LocalCloud(folder / "cloud", request))
        assert local.host_names == ["libvirt-1", "libvirt-2"]
        assert [each.libvirt_network for each in declared_networks(local.conf)] == ["default"]
        hypervisors = dict(zip(local.host_names, (first, second), strict=True))
        cloud = RealCloud(
            local, held.enter_context(Client(**local.admin.auth(local.url))), hypervisors
        )
        cloud.flavor("plain")
        yield cloud
