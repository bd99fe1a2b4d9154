"""A cloud of real processes in which the API, the broker and the database all speak TLS."""

import os
import shutil
import socket
import ssl
import subprocess
import warnings
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
import yaml

from hostler.cli.client import Client
from hostler.cli.local.cloud import LocalCloud
from hostler.cli.local.seed import IMAGE_NAMES
from hostler.cli.local.settings import UpOptions
from hostler.model.errors import ConfigError, Unavailable
from tests.support.private_servers import PrivateMariaDB, PrivateRedis
from tests.support.processes.process_cloud import HOSTLER
from tests.support.samples.certificates import Authority
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("tls")

OVERLAY = """
[DEFAULT]
transport_url = {broker.url}
[oslo_messaging_redis]
ssl_ca_file = {ca}
ssl_cert_file = {client.cert}
ssl_key_file = {client.key}
[database]
connection = {database.url}?ssl_ca={ca}&ssl_cert={client.cert}&ssl_key={client.key}
[api]
ssl_cert_file = api.pem
ssl_key_file = api.key
"""


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="module")
def secure(authority, tmp_path_factory):
    folder = tmp_path_factory.mktemp("secure")
    install(authority.issue("127.0.0.1"), folder)
    # These two drivers do their TLS on green sockets.
    with PrivateRedis(authority) as broker, PrivateMariaDB(authority) as database:
        client = authority.issue("hostler")
        overlay = folder / "tls.conf"
        overlay.write_text(
            OVERLAY.format(broker=broker, database=database, ca=authority.file, client=client)
        )
        with LocalCloud(
            folder / "cloud", UpOptions(port=0, hosts=1, config_files=(overlay,))
        ) as cloud:
            yield cloud
            idle = log_in(cloud, authority.file)  # its connection is open as the cloud stops
        idle.close()
        logs = "".join(path.read_text() for path in cloud.state.log.glob("*.log"))
        assert "Traceback" not in logs, logs


def install(identity, folder):
    shutil.copy(identity.cert, folder / "api.pem")
    shutil.copy(identity.key, folder / "api.key")


def log_in(cloud, cacert, host="127.0.0.1"):
    url = f"{cloud.url}/identity/v3".replace("127.0.0.1", host)
    admin = {"username": "admin", "password": cloud.admin.password, "project_name": "admin"}
    return Client(auth_url=url, cacert=cacert and str(cacert), **admin)


def dial(cloud):
    return socket.create_connection(("127.0.0.1", urlsplit(cloud.url).port), timeout=60)


def handshake(cloud, context):
    with context.wrap_socket(dial(cloud), server_hostname="127.0.0.1") as connection:
        return connection.version()


def test_a_server_boots_and_its_links_say_https(secure, authority):
    with log_in(secure, authority.file) as client:
        server = {"name": "vm", "flavorRef": "1", "imageRef": min(IMAGE_NAMES), "networks": "none"}
        created = client.compute("POST", "/servers", {"server": server})["server"]
        path = f"/servers/{created['id']}"
        until(lambda: client.compute("GET", path)["server"]["status"] == "ACTIVE", "the build")
        assert client.compute("GET", "/hostler/audit")["violations"] == []
        catalog = client.identity("GET", "/auth/catalog")["catalog"]
    urls = [endpoint["url"] for service in catalog for endpoint in service["endpoints"]]
    urls += [link["href"] for link in created["links"]]
    assert {urlsplit(url).scheme for url in urls} == {"https"}


def test_commands_take_the_authority_from_either_place(secure, authority, tmp_path):
    clouds = yaml.safe_load((secure.state.root / "clouds.yaml").read_text())
    clouds["clouds"]["bare"] = dict(clouds["clouds"]["hostler"])
    clouds["clouds"]["hostler"]["cacert"] = f"~/{authority.file.name}"
    (tmp_path / "clouds.yaml").write_text(yaml.safe_dump(clouds))
    common = {key: text for key, text in os.environ.items() if not key.startswith("OS_")}
    common |= {"OS_CLIENT_CONFIG_FILE": str(tmp_path / "clouds.yaml")}
    for own in (
        {"OS_CLOUD": "hostler", "HOME": str(authority.file.parent)},
        {"OS_CLOUD": "bare", "OS_CACERT": str(authority.file)},
    ):
        command = [*HOSTLER, "audit"]
        done = subprocess.run(command, env=common | own, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")


def test_the_client_says_what_is_wrong_with_the_certificate(secure, authority, tmp_path):
    with pytest.raises(Unavailable, match=r"trusted authority.*OS_CACERT"):
        log_in(secure, Authority(tmp_path).file)
    with pytest.raises(Unavailable, match="for another name"):
        log_in(secure, authority.file, "localhost")
    with pytest.raises(ConfigError, match="OS_CACERT or cacert: cannot read"):
        log_in(secure, tmp_path / "gone.pem")


def test_the_clouds_authority_outranks_the_environments(secure, authority, tmp_path, monkeypatch):
    monkeypatch.setattr("hostler.cli.client._LOOPBACK", ())  # as for a cloud on another machine
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(Authority(tmp_path).file))
    with log_in(secure, authority.file) as client:
        assert client.project_id


def test_tls_1_2_is_the_oldest(secure, authority):
    context = ssl.create_default_context(cafile=authority.file)
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    assert handshake(secure, context) == "TLSv1.2"
    context.set_ciphers("ALL:@SECLEVEL=0")
    with warnings.catch_warnings(action="ignore"):
        context.minimum_version = context.maximum_version = ssl.TLSVersion.TLSv1_1
    with pytest.raises(ssl.SSLError, match="ALERT_PROTOCOL_VERSION"):
        handshake(secure, context)


def test_stalled_handshakes_hold_up_nobody(secure, authority):
    with ExitStack() as held:
        stalled = [held.enter_context(dial(secure)) for _ in range(20)]
        for connection in stalled[::2]:
            connection.sendall(b"\x16\x03\x01")
        log_in(secure, authority.file).close()
        for connection in stalled:
            connection.setblocking(False)
            with pytest.raises(BlockingIOError):  # still open, so nobody waited for its timeout
                connection.recv(1)


def test_plain_http_is_told_to_use_https(secure):
    with dial(secure) as connection, connection.makefile("rb") as reply:
        connection.sendall(b"GET /compute HTTP/1.1\r\nHost: x\r\n\r\n")
        assert reply.readline() == b"HTTP/1.1 400 Use HTTPS\r\n"


def test_a_renewed_certificate_is_served_with_no_restart(secure, authority, tmp_path):
    folder, successor = secure.state.root.parent, Authority(tmp_path)
    renewed = successor.issue("127.0.0.1")
    try:
        shutil.copy(renewed.cert, folder / "api.pem")
        log_in(secure, authority.file).close()  # its key is yet to come
        install(renewed, folder)
        log_in(secure, successor.file).close()
        install(authority.issue("127.0.0.1", days=-1), folder)
        with pytest.raises(Unavailable, match="has expired"):
            log_in(secure, authority.file)
    finally:
        install(authority.issue("127.0.0.1"), folder)
