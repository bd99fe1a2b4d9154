"""How the commands find their cloud and log in, against a stand-in for Keystone."""

import json
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from hostler.cli.client import Client, Refused, _tls_arguments, find_settings
from hostler.model.errors import ConfigError, Unavailable

PASSWORD = {"username": "ann", "password": "secret", "project_name": "lab"}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        cloud = self.server
        cloud.logins.append(
            json.loads(self.rfile.read(int(self.headers["Content-Length"])))["auth"]
        )
        endpoint = {"interface": "public", "region": "One", "url": f"{cloud.url}/compute/"}
        token = {
            "expires_at": "2999-01-01T00:00:00Z",
            "project": {"id": "p"},
            "catalog": [{"type": "compute", "endpoints": [endpoint]}],
        }
        cloud.token = f"token-{len(cloud.logins)}"
        self.answer(*cloud.login_answer or (201, {"token": token}))

    def do_GET(self):
        if self.headers["X-Auth-Token"] == self.server.token:
            self.answer(200, {"path": self.path, "version": self.headers["OpenStack-API-Version"]})
        else:
            self.answer(401, {"error": {"message": "It has ended."}})

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("X-Subject-Token", self.server.token)
        self.send_header("Location", f"{self.server.url}/elsewhere")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def keystone():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.logins, server.login_answer = [], None
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def from_file(tmp_path):
    def settings(text, **variables):
        (path := tmp_path / "clouds.yaml").write_text(text)
        return find_settings({"OS_CLOUD": "lab", "OS_CLIENT_CONFIG_FILE": str(path)} | variables)

    return settings


def test_a_password_is_of_the_default_domain_and_is_sent_again_when_the_token_ends(keystone):
    with Client(auth_url=keystone.url, token="left over", system_scope="all", **PASSWORD) as client:
        keystone.token = "another"
        answer = client.compute("GET", "/servers", name="a", marker=None)
    assert answer == {"path": "/compute/servers?name=a", "version": "compute 2.96"}
    domain = {"domain": {"name": "Default"}}
    user = {"name": "ann", "password": "secret"} | domain
    identity = {"methods": ["password"], "password": {"user": user}}
    assert (
        keystone.logins
        == [{"identity": identity, "scope": {"project": {"name": "lab"} | domain}}] * 2
    )


@pytest.mark.parametrize(
    ("settings", "method", "proof"),
    [
        ({"auth_type": "token", "token": "t", "project_id": "p"}, "token", {"id": "t"}),
        (
            {
                "auth_type": "v3applicationcredential",
                "application_credential_id": "a",
                "application_credential_secret": "s",
            },
            "application_credential",
            {"id": "a", "secret": "s"},
        ),
    ],
)
def test_a_token_or_an_application_credential_logs_in(keystone, settings, method, proof):
    with Client(auth_url=f"{keystone.url}/v3", **settings) as client:
        assert client.project_id == "p"
    assert keystone.logins[0]["identity"] == {"methods": [method], method: proof}


@pytest.mark.parametrize(
    ("answer", "kind", "message"),
    [
        ((401, {"error": {"message": "No."}}), Refused, r"cannot log in at .*: No\. \(HTTP 401\)"),
        ((307, {}), Refused, r"cannot log in at .*\(HTTP 307\)"),
        ((200, {"versions": []}), Unavailable, "is not an Identity v3 service"),
    ],
)
def test_a_failed_login_is_explained_and_follows_no_redirect(keystone, answer, kind, message):
    keystone.login_answer = answer
    with pytest.raises(kind, match=message):
        Client(auth_url=keystone.url, **PASSWORD)
    assert len(keystone.logins) == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"password": None}, "OS_PASSWORD is not set$"),
        ({"project_name": None, "cloud": "c"}, "and the cloud c has no project_name"),
        ({"auth_url": "cloud.test"}, "must be like https://HOST:PORT/identity/v3"),
        ({"auth_type": "http_basic"}, "auth_type http_basic is not supported"),
        ({"auth_type": "v3nonesuch"}, "auth_type v3nonesuch cannot be used"),
        ({"auth_type": "v3applicationcredential"}, "OS_APPLICATION_CREDENTIAL_ID is not set"),
        ({"region_name": "Two"}, "has no public compute endpoint in the region Two"),
        ({"interface": "internalURL"}, "has no internal compute endpoint"),
    ],
)
def test_a_wrong_setting_is_named(keystone, change, message):
    settings = {"auth_url": keystone.url} | PASSWORD | change
    with pytest.raises(ConfigError, match=message):
        Client(**{key: value for key, value in settings.items() if value})


def test_a_cloud_that_is_down_is_named_without_its_login():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(Unavailable, match=f"at http://{address} does not answer: Conn"):
            Client(auth_url=f"http://me:hunter2@{address}", **PASSWORD)


def test_variables_give_only_what_the_files_leave_out(from_file, tmp_path):
    (secure := tmp_path / "secure.yaml").write_text("clouds: {lab: {auth: {password: '{no}'}}}")
    settings = from_file(
        "clouds: {lab: {auth: {project-name: ours, password: old}}}",
        OS_CLIENT_SECURE_FILE=str(secure),
        OS_PROJECT_NAME="theirs",
        OS_USERNAME="ann",
        OS_INTERFACE="internal",
        OS_REGION_NAME="Two",
    )
    wanted = ("project_name", "password", "username", "interface", "region_name")
    assert [settings[key] for key in wanted] == ["ours", "{no}", "ann", "internal", "Two"]


@pytest.mark.parametrize(
    ("line", "verify"),
    [
        ("insecure: yes", False),
        ("verify: no", False),
        ("insecure: null", True),
        ("verify: ~", True),
        ("cacert: null", True),
    ],
)
def test_only_a_plain_wish_turns_verification_off(from_file, line, verify):
    settings = from_file(f"clouds:\n  lab:\n    {line}")
    assert _tls_arguments(settings, check_files=True) == (verify, None)


@pytest.mark.parametrize("line", ["insecure: flase", "insecure: n", "verify: /etc/ca.pem"])
def test_a_switch_of_verification_that_is_neither_true_nor_false_is_refused(from_file, line):
    with pytest.raises(ConfigError, match="must be true or false"):
        _tls_arguments(from_file(f"clouds:\n  lab:\n    {line}"), check_files=True)


def test_a_region_that_is_left_empty_is_unset(from_file):
    assert "region_name" not in from_file("clouds:\n  lab:\n    region_name:")


def test_a_profile_gives_its_settings(from_file, tmp_path, monkeypatch):
    (public := tmp_path / "public.yaml").write_text("public-clouds: {uni: {auth: {auth_url: u}}}")
    monkeypatch.setattr("openstack.config.loader.VENDOR_FILES", [str(public)])
    assert from_file("clouds: {lab: {profile: uni}}")["auth_url"] == "u"


def test_the_region_that_a_variable_names_is_chosen_among_a_profiles(tmp_path, monkeypatch):
    profile = "{regions: [a, b], auth: {auth_url: 'http://{region_name}.test'}}"
    (public := tmp_path / "public.yaml").write_text(f"public-clouds: {{uni: {profile}}}")
    monkeypatch.setattr("openstack.config.loader.VENDOR_FILES", [str(public)])
    (clouds := tmp_path / "clouds.yaml").write_text("clouds: {lab: {profile: uni}}")
    variables = {"OS_CLOUD": "lab", "OS_CLIENT_CONFIG_FILE": str(clouds)}
    assert find_settings(variables)["auth_url"] == "http://a.test"
    assert find_settings(variables | {"OS_REGION_NAME": "b"})["auth_url"] == "http://b.test"


def test_a_profile_that_cannot_be_fetched_is_named(from_file):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(ConfigError, match="profile of the cloud lab cannot be fetched"):
            from_file(f"clouds: {{lab: {{profile: 'http://127.0.0.1:{closed.getsockname()[1]}'}}}}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("clouds: {labs: {}}", "has no cloud lab; did you mean labs"),
        ("", "has no cloud lab"),
        ("clouds: {lab: {profile: nowhere}}", "its profile nowhere is neither"),
        ("clouds:\n  lab:\n\tpassword: hunter2", "line 3: not valid YAML; use plain spaces"),
        ("clouds: {lab: hunter2}", "the cloud lab cannot be read"),
    ],
)
def test_a_mistake_in_clouds_yaml_is_named_without_its_text(from_file, caplog, text, message):
    with pytest.raises(ConfigError, match=message) as caught:
        from_file(text)
    assert "hunter2" not in str(caught.value) + caplog.text


def test_a_file_that_was_named_must_exist(tmp_path):
    with pytest.raises(ConfigError, match=r"cannot read .*absent: No such file"):
        find_settings({"OS_CLOUD": "lab", "OS_CLIENT_CONFIG_FILE": str(tmp_path / "absent")})


def test_only_a_named_cloud_pays_for_the_sdk():
    script = (
        "import sys; from hostler.cli.client import find_settings; "
        "find_settings({'OS_AUTH_URL': 'u'}); print('openstack' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
