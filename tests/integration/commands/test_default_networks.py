"""The networks of `hostler up`, as it is started again with other flags."""

from contextlib import contextmanager

from hostler.cli.local.cloud import LocalCloud
from hostler.cli.local.settings import UpOptions
from tests.support.waiting import until
from tests.upgrades.record_state_folder import log_in

DEFAULT = "4a67859e-f46f-5221-ba50-dfd6aca3cde0"  # the docs give it


@contextmanager
def up(tmp_path, options="", **flags):
    (tmp_path / "options.conf").write_text(options)
    request = UpOptions(port=0, config_files=(tmp_path / "options.conf",), **flags)
    with LocalCloud(tmp_path / "cloud", request) as cloud, log_in(cloud) as admin:
        yield admin
        assert admin.compute("GET", "/hostler/audit")["violations"] == []
    assert not any("Traceback" in log.read_text() for log in cloud.state.log.iterdir())


def networking(client, method, path, body=None):
    return client._request(method, f"{client._endpoint('network')}/v2.0{path}", json=body)


def networks(client):
    return {each["name"]: each for each in networking(client, "GET", "/networks")["networks"]}


def boot(client):
    """It names no network."""
    image, *_ = client.image("GET", "/v2/images")["images"]
    server = {"name": "vm", "flavorRef": "1", "imageRef": image["id"], "networks": "auto"}
    path = f"/servers/{client.compute('POST', '/servers', {'server': server})['server']['id']}"
    until(lambda: client.compute("GET", path)["server"]["status"] == "ACTIVE", "the build")
    return path


def addresses(client, path):
    found = client.compute("GET", path)["server"]["addresses"]
    return {name: [each["addr"] for each in some] for name, some in found.items()}


def test_default_has_addresses_and_floating_ips_unless_it_is_on_a_bridge(tmp_path):
    with up(tmp_path, hosts=1) as admin:
        seeded = networks(admin)
        assert (seeded.keys(), seeded["default"]["id"]) == ({"default", "public"}, DEFAULT)
        server = boot(admin)
        (port,) = networking(admin, "GET", "/ports?device_owner=compute:nova")["ports"]
        wanted = {"floating_network_id": seeded["public"]["id"], "port_id": port["id"]}
        networking(admin, "POST", "/floatingips", {"floatingip": wanted})
        assert addresses(admin, server) == {"default": ["10.240.0.2", "172.24.0.3"]}

    with up(
        tmp_path, "[network.default]\ncidr = 192.0.2.0/24\n[network.public]\nprojects = demo"
    ) as admin:
        types = {name: each["provider:network_type"] for name, each in networks(admin).items()}
        assert types == {"default": "bridge", "public": "bridge", "external": "geneve"}
        assert addresses(admin, server) == {"default": []}
        second = boot(admin)
        assert addresses(admin, second) == {"default": ["192.0.2.1"]}
        admin.compute("DELETE", second)
        until(lambda: len(admin.compute("GET", "/servers")["servers"]) == 1, "the delete")

    with up(tmp_path) as admin:
        assert networks(admin)["default"]["provider:network_type"] == "bridge"
        admin.compute("DELETE", server)
        until(lambda: not admin.compute("GET", "/servers")["servers"], "the delete")

    with up(tmp_path, conductors=2) as admin:
        assert networks(admin).keys() == {"default", "external"}
        server = boot(admin)
        (floating,) = networking(admin, "GET", "/floatingips")["floatingips"]
        (port,) = networking(admin, "GET", "/ports?device_owner=compute:nova")["ports"]
        wanted = {"floatingip": {"port_id": port["id"]}}
        networking(admin, "PUT", f"/floatingips/{floating['id']}", wanted)
        assert addresses(admin, server) == {"default": ["10.240.0.2", "172.24.0.3"]}
