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


def test_servers_keep_their_addresses_while_default_is_on_a_bridge(tmp_path):
    with up(tmp_path, hosts=1) as admin:
        seeded = networks(admin)
        assert (seeded.keys(), seeded["default"]["id"]) == ({"default", "public"}, DEFAULT)
        server = boot(admin)
        (port,) = networking(admin, "GET", "/ports?device_owner=compute:nova")["ports"]
        wanted = {"floating_network_id": seeded["public"]["id"], "port_id": port["id"]}
        networking(admin, "POST", "/floatingips", {"floatingip": wanted})
        assert addresses(admin, server) == {"default": ["10.240.0.2", "172.24.0.3"]}

    bridges = "[network.default]\ncidr = 10.240.0.0/12\n[network.public]\nprojects = demo"
    with up(tmp_path, bridges) as admin:
        types = {name: each["provider:network_type"] for name, each in networks(admin).items()}
        assert types == {
            **dict.fromkeys(("default", "public"), "bridge"),
            **dict.fromkeys(("default-geneve", "external"), "geneve"),
        }
        assert addresses(admin, server) == {"default-geneve": ["10.240.0.2", "172.24.0.3"]}
        second = boot(admin)
        assert addresses(admin, second) == {"default": ["10.240.0.1"]}
        admin.compute("DELETE", second)
        until(lambda: len(admin.compute("GET", "/servers")["servers"]) == 1, "the delete")
        bare = {"port": {"network_id": DEFAULT, "fixed_ips": []}}
        on_the_bridge = networking(admin, "POST", "/ports", bare)["port"]

    with up(tmp_path) as admin:
        assert networks(admin)["default"]["provider:network_type"] == "bridge"
        networking(admin, "DELETE", f"/ports/{on_the_bridge['id']}")

    with up(tmp_path, conductors=2) as admin:
        assert networks(admin).keys() == {"default", "external"}
        assert addresses(admin, server) == {"default": ["10.240.0.2", "172.24.0.3"]}
        (kept,) = networking(admin, "GET", "/ports?device_owner=compute:nova")["ports"]
        same = ("id", "network_id", "fixed_ips", "security_groups", "port_security_enabled")
        assert [kept[name] for name in same] == [port[name] for name in same]
        assert addresses(admin, boot(admin)) == {"default": ["10.240.0.3"]}
