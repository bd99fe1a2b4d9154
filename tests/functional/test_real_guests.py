"""Real QEMU guests on two private hypervisors, through the Compute API."""

import signal
from contextlib import ExitStack, closing
from xml.etree.ElementTree import fromstring

import pytest

from hostler.cli.client import Client
from hostler.cli.local.cloud import LocalCloud
from hostler.cli.local.settings import Request
from hostler.cli.login import Login
from tests.support.boot_images import OBEYS, POWERS_OFF, boot_image
from tests.support.libvirtd import Libvirtd
from tests.support.user import Server
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("real-guests")

OPTIONS = """
[DEFAULT]
report_interval = 1
[libvirt]
virt_type = qemu
cpu_shared_set = 0
cpu_dedicated_set = 1
"""


class RealCloud:
    def __init__(self, local, client, hypervisors):
        self.local, self.compute, self._client = local, client.compute, client
        self.hypervisors = hypervisors

    def upload(self, line, then=OBEYS):
        fields = {"name": line, "disk_format": "raw", "container_format": "bare"}
        image_id = self._client.image("POST", "/v2/images", fields)["id"]
        headers = {"Content-Type": "application/octet-stream"}
        url = f"{self.local.url}/image/v2/images/{image_id}/file"
        self._client._http.put(url, boot_image(line, then), headers=headers).raise_for_status()
        return image_id

    def flavor(self, name, vcpus=1, extra_specs=None):
        flavor = {"id": name, "name": name, "vcpus": vcpus, "ram": 32, "disk": 1}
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

    def await_console(self, server_id, text):
        def console():
            return self.act(server_id, "os-getConsoleOutput", {})["output"]

        until(lambda: console() == text, lambda: f"{text!r}, and not {console()!r}")

    def await_violations(self, *codes):
        def found():
            return {each["code"] for each in self.compute("GET", "/hostler/audit")["violations"]}

        until(lambda: found() == set(codes), found)

    def log(self):
        return "".join(path.read_text() for path in self.local.state.log.glob("*.log"))


@pytest.fixture(scope="module")
def real_cloud(tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")
    (folder / "options.conf").write_text(OPTIONS)
    with ExitStack() as held:
        first = held.enter_context(closing(Libvirtd()))
        second = held.enter_context(closing(Libvirtd(like=first)))
        uris, files = (first.uri, second.uri), (folder / "options.conf",)
        request = Request(port=0, libvirt=uris, config_files=files)
        local = held.enter_context(LocalCloud(folder / "cloud", request))
        assert local.host_names == ["libvirt-1", "libvirt-2"]
        login = Login(
            auth_url=f"{local.url}/identity/v3",
            username="admin",
            password=local.admin.password,
            project_name="admin",
        )
        hypervisors = dict(zip(local.host_names, (first, second), strict=True))
        cloud = RealCloud(local, held.enter_context(Client(login)), hypervisors)
        cloud.flavor("plain")
        yield cloud


@pytest.fixture
def real(real_cloud):
    """Each test ends by deleting its servers, which must leave no domain and no disk."""
    yield real_cloud
    for server in real_cloud.compute("GET", "/servers")["servers"]:
        real_cloud.compute("DELETE", f"/servers/{server['id']}")
    until(lambda: not real_cloud.compute("GET", "/servers")["servers"], "the servers to go")
    assert [each.names() for each in real_cloud.hypervisors.values()] == [[], []]
    homes = list(real_cloud.local.state.root.glob("hosts/*/guests"))
    assert [list(home.iterdir()) for home in homes] == [[], []]
    real_cloud.await_violations()
    assert "Traceback" not in real_cloud.log()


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
