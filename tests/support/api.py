"""Clients that call the HTTP API of an in-process cloud."""

import io
import json
import uuid
from typing import Any, NamedTuple
from urllib.parse import unquote_to_bytes, urlencode

from hostler.auth.keys import load_keys
from hostler.auth.tokens import Signer, Token
from hostler.cli.client import MICROVERSION, Refused
from hostler.ledger import flavors, identity, images
from hostler.model.identity import Project, User, with_implied
from tests.support import values

FLAVOR = values.flavor(id="1", name="small")
IMAGE = values.IMAGE

PROJECT, OTHER_PROJECT, ADMIN_PROJECT = "a" * 32, "b" * 32, "c" * 32
PROJECT_NAMES = {PROJECT: "demo", OTHER_PROJECT: "other", ADMIN_PROJECT: "admin"}
ACCOUNTS = {
    "admin": (ADMIN_PROJECT, "admin"),
    "member": (PROJECT, "member"),
    "reader": (PROJECT, "reader"),
    "stranger": (OTHER_PROJECT, "member"),
}


class Response(NamedTuple):
    status: int
    headers: dict[str, str]  # with names in lower case
    json: Any

    @property
    def message(self):
        """An error's message, in any API's shape."""
        return self.json.get("message") or next(iter(self.json.values()))["message"]


class Client:
    """Paths are relative to Compute unless they begin with an API's prefix."""

    def __init__(self, app, token=None, user_id=None, project_id=None, address="192.0.2.1"):
        self.address = address
        self.app, self.token, self.user_id, self.project_id = app, token, user_id, project_id

    def request(self, method, path, body=None, *, version=None, headers=None, expect=None):
        """`version` is text such as "2.64". A body of bytes is sent as it is."""
        if not f"{path}/".startswith(("/compute", "/identity", "/image/", "/network/")):
            path = f"/compute/v2.1{path}"
        path, _, query = path.partition("?")
        data = (
            body if isinstance(body, bytes) else b"" if body is None else json.dumps(body).encode()
        )
        sent = {
            "Host": "cloud.test",
            "X-Auth-Token": self.token,
            "OpenStack-API-Version": version and f"compute {version}",
        } | (headers or {})
        environ = {
            "REQUEST_METHOD": method,
            "REMOTE_ADDR": self.address,
            "SERVER_NAME": "cloud.test",
            "SERVER_PORT": "80",
            "PATH_INFO": unquote_to_bytes(path).decode("latin-1"),
            "QUERY_STRING": query.encode().decode("latin-1"),
            "CONTENT_LENGTH": "" if "Transfer-Encoding" in sent else str(len(data)),
            "wsgi.input": io.BytesIO(data),
            "wsgi.errors": io.StringIO(),
            "wsgi.url_scheme": "http",
        } | {f"HTTP_{name.upper().replace('-', '_')}": text for name, text in sent.items() if text}
        for name in ("CONTENT_LENGTH", "CONTENT_TYPE"):  # WSGI gives these two no prefix
            if f"HTTP_{name}" in environ:
                environ[name] = environ[f"HTTP_{name}"]
        started = []
        content = b"".join(self.app(environ, lambda *start: started.extend(start)))
        response = Response(
            int(started[0][:3]), dict(started[1]), _decoded(content, dict(started[1]))
        )
        assert expect in (None, response.status), response
        return response

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, path, body=None, **options):
        return self.request("POST", path, body, **options)

    def put(self, path, body=None, **options):
        return self.request("PUT", path, body, **options)

    def patch(self, path, body=None, **options):
        return self.request("PATCH", path, body, **options)

    def delete(self, path, **options):
        return self.request("DELETE", path, **options)

    def compute(self, method, path, body=None, **query):
        """As the command line's client: it returns the body, and raises a refusal."""
        return self._call(method, f"/compute/v2.1{path}", body, query)

    def identity(self, method, path, body=None, **query):
        return self._call(method, f"/identity/v3{path}", body, query)

    def image(self, method, path, body=None, **query):
        return self._call(method, f"/image{path}", body, query)

    def network(self, method, path, body=None, **query):
        return self._call(method, f"/network/v2.0{path}", body, query)

    def _call(self, method, path, body, query):
        if query := {name: value for name, value in query.items() if value is not None}:
            path += "?" + urlencode(query, doseq=True)
        response = self.request(method, path, body, version=MICROVERSION)
        if response.status >= 300:
            raise Refused(response.status, f"{response.message} (HTTP {response.status})")
        return response.json

    def boot(self, name="vm", version="2.96", hints=None, **fields):
        """Create a server, which then awaits its placement, and give its id."""
        server = {"name": name, "flavorRef": FLAVOR.id, "imageRef": IMAGE.id, "networks": "none"}
        body = {"server": server | fields} | ({"os:scheduler_hints": hints} if hints else {})
        return self.post("/servers", body, version=version, expect=202).json["server"]["id"]


def _decoded(content, headers):
    """An image's data stays bytes."""
    is_data = headers.get("content-type") == "application/octet-stream"
    return content if is_data else json.loads(content or "null")


class Api:
    """A cloud's clients: one for each of `ACCOUNTS`, and `nobody`. It adds `FLAVOR` and `IMAGE`."""

    def __init__(self, cloud):
        self.cloud, self.app, self.conf, self.ledger = cloud, cloud.app, cloud.conf, cloud.ledger
        self.operations, self.endpoint = cloud.operations, cloud.endpoint
        self.dispatcher = cloud.dispatcher
        self.ledger.write(_seed)
        self.nobody = Client(self.app)
        self.admin, self.member, self.reader, self.stranger = map(self._client, ACCOUNTS)

    def _client(self, name):
        project_id, role = ACCOUNTS[name]
        return _logged_in(self.cloud, name, project_id, role, 3600)


def new_account(cloud, name, role):
    """A client of a new user, in a new project of the same name. Its token lasts a year."""
    project_id = uuid.uuid4().hex
    with cloud.ledger.transaction() as tx:
        identity.add_project(tx, Project(id=project_id, name=name))
        identity.add_user(tx, User(id=f"{name}-id", name=name))
        identity.grant(tx, f"{name}-id", project_id, role)
    return _logged_in(cloud, name, project_id, role, 365 * 86_400)


def _logged_in(cloud, name, project_id, role, seconds):
    app, now = cloud.app, cloud.ledger.clock()
    with cloud.ledger.read() as db:
        grants = identity.find_grants(db, user_id=f"{name}-id")
    token = Token(
        user_id=f"{name}-id",
        project_id=project_id,
        roles=with_implied([role]),
        methods=("password",),
        issued_at=now,
        expires_at=now + seconds,
        audit_id=name,
        grant_ids=frozenset(grant.id for grant in grants),
    )
    signed = Signer(load_keys(cloud.conf.identity.key_repository)).sign(token)
    return Client(app, signed, token.user_id, project_id)


def _seed(tx):
    if not flavors.get_many(tx, [FLAVOR.id]):
        flavors.add(tx, FLAVOR)
    if not images.get_many(tx, [IMAGE.id]):
        images.add(tx, IMAGE)
    for project_id, name in PROJECT_NAMES.items():
        identity.add_project(tx, Project(id=project_id, name=name))
    for name, (project_id, role) in ACCOUNTS.items():
        identity.add_user(tx, User(id=f"{name}-id", name=name))
        identity.grant(tx, f"{name}-id", project_id, role)
