"""A login to a cloud, and requests to its APIs."""

import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

import msgspec

from benchmarks.figures import CannotMeasure
from benchmarks.load.connection import TIMEOUT, Answer, Connection

MICROVERSION = "2.64"
REQUIRED = ("OS_AUTH_URL", "OS_USERNAME", "OS_PASSWORD", "OS_PROJECT_NAME")


class Session:
    """``variables`` are the OS_* variables of an admin."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        if missing := [name for name in REQUIRED if not variables.get(name)]:
            raise CannotMeasure(f"not set: {', '.join(missing)}")
        self._ca_file = variables.get("OS_CACERT")
        self._headers = {"Accept": "application/json"}
        with closing(self._connect(variables["OS_AUTH_URL"], without="/v3")) as identity:
            answer = _send(identity, "POST", "/v3/auth/tokens", _password_login(variables))
        self._headers["X-Auth-Token"] = answer.headers[b"x-subject-token"].decode()
        self._headers["OpenStack-API-Version"] = f"compute {MICROVERSION}"
        token = msgspec.json.decode(answer.body)["token"]
        self.project_id: str = token["project"]["id"]
        self._urls = {
            service["type"]: endpoint["url"]
            for service in token["catalog"]
            for endpoint in service["endpoints"]
            if endpoint["interface"] == "public"
            and variables.get("OS_REGION_NAME") in (None, "", endpoint.get("region"))
        }
        if missing := [kind for kind in ("compute", "image") if kind not in self._urls]:
            raise CannotMeasure(f"the catalog has no public {missing[0]} endpoint in this region")
        self._compute = self.connect("compute")

    def close(self) -> None:
        self._compute.close()

    def connect(self, service: str) -> Connection:
        return self._connect(self._urls[service], without="/v2" if service == "image" else "")

    def call(self, method: str, path: str, body: object = None) -> Any:
        return _decoded(_send(self._compute, method, path, body))

    def call_network(self, method: str, path: str, body: object = None) -> Any:
        with closing(self.connect("network")) as connection:
            return _decoded(_send(connection, method, f"/v2.0{path}", body))

    def call_all(self, method: str, requests: Iterable[tuple[str, object]], clients: int) -> None:
        """Each client sends the next path and body as soon as its last has been answered."""
        waiting = list(requests)[::-1]

        def client() -> None:
            with closing(self.connect("compute")) as connection:
                while True:
                    try:
                        path, body = waiting.pop()
                    except IndexError:
                        return
                    _send(connection, method, path, body)

        with ThreadPoolExecutor(clients) as pool:
            try:
                for each in [pool.submit(client) for _ in range(clients)]:
                    each.result()
            finally:
                waiting.clear()

    def servers(self, path: str) -> Iterator[dict[str, Any]]:
        """Every page of a listing whose path has a query."""
        marker = ""
        while True:
            page = self.call("GET", path + marker)
            yield from page["servers"]
            if not (page["servers"] and page.get("servers_links")):
                return
            marker = f"&marker={page['servers'][-1]['id']}"

    def first_image(self) -> str:
        with closing(self.connect("image")) as connection:
            images = msgspec.json.decode(_send(connection, "GET", "/v2/images").body)["images"]
        if not images:
            raise CannotMeasure("the cloud has no image")
        return str(images[0]["id"])

    def _connect(self, url: str, without: str = "") -> Connection:
        return Connection(url.rstrip("/").removesuffix(without), self._headers, self._ca_file)


def _send(connection: Connection, method: str, path: str, body: object = None) -> Answer:
    payload = b"" if body is None else msgspec.json.encode(body)
    deadline = time.monotonic() + TIMEOUT
    try:
        answer = connection.request(method, path, payload)
        while answer.status == 429 and time.monotonic() < deadline:
            time.sleep(float(answer.headers.get(b"retry-after", 1)))
            answer = connection.request(method, path, payload)
    except (OSError, ValueError) as error:
        raise CannotMeasure(f"{method} {path}: {error}") from None
    if answer.status >= 300:
        said = " ".join(answer.body[:300].decode(errors="replace").split())
        raise CannotMeasure(f"{method} {path}: {answer.status} {said}")
    return answer


def _decoded(answer: Answer) -> Any:
    return msgspec.json.decode(answer.body) if answer.body else None


def _password_login(variables: Mapping[str, str]) -> object:
    def named(name: str, domain: str) -> dict[str, object]:
        return {"name": variables[name], "domain": {"name": variables.get(domain, "Default")}}

    user = named("OS_USERNAME", "OS_USER_DOMAIN_NAME") | {"password": variables["OS_PASSWORD"]}
    identity = {"methods": ["password"], "password": {"user": user}}
    project = named("OS_PROJECT_NAME", "OS_PROJECT_DOMAIN_NAME")
    return {"auth": {"identity": identity, "scope": {"project": project}}}
