"""A small HTTP client for the commands that talk to a cloud. Threads may share one."""

import os
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter

from hostler.cli.login import Login, find_login
from hostler.model.errors import ConfigError, HostlerError, Unavailable
from hostler.runtime import tls

MICROVERSION = "2.96"
_LAST_WITH_NETWORKS = "2.35"
_CONNECT_SECONDS, _ANSWER_SECONDS = 10, 120
_MOST_CONNECTIONS = 64
_LOOPBACK = ("127.0.0.1", "::1", "localhost")
_CACERT = "OS_CACERT or cacert"


class Refused(HostlerError):
    """The cloud answered with an error."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def reason(self) -> str:
        """The cloud's own words."""
        return str(self).removesuffix(f" (HTTP {self.status})")


class Client:
    """It logs in as it is made."""

    def __init__(self, login: Login) -> None:
        self._login = login
        self._http = _session(login)
        base = login.auth_url.rstrip("/").removesuffix("/v3")
        self._identity_url = f"{base}/v3"
        try:
            self.log_in()
        except BaseException:
            self.close()
            raise

    @classmethod
    def from_environment(cls) -> Self:
        return cls(find_login(os.environ))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def compute(self, method: str, path: str, body: Any = None, **query: Any) -> Any:
        return _content(self._send(method, self._compute_url + path, body, query))

    def identity(self, method: str, path: str, body: Any = None, **query: Any) -> Any:
        return _content(self._send(method, self._identity_url + path, body, query))

    def image(self, method: str, path: str, body: Any = None, **query: Any) -> Any:
        url = _endpoint(self._catalog, "image", self._login)
        return _content(self._send(method, url + path, body, query))

    def networks(self) -> Any:
        headers = {"OpenStack-API-Version": f"compute {_LAST_WITH_NETWORKS}"}
        url = f"{self._compute_url}/os-networks"
        return _content(self._send("GET", url, None, headers=headers))["networks"]

    def log_in(self) -> None:
        login = self._login
        user = _named(login.user_id, login.username, login.user_domain_id, login.user_domain_name)
        project = _named(
            login.project_id, login.project_name, login.project_domain_id, login.project_domain_name
        )
        password = {"user": user | {"password": login.password}}
        auth = {
            "identity": {"methods": ["password"], "password": password},
            "scope": {"project": project},
        }
        try:
            response = self._send("POST", f"{self._identity_url}/auth/tokens", {"auth": auth})
        except Refused as error:
            raise Refused(
                error.status, f"cannot log in at {_shown(login.auth_url)}: {error}"
            ) from None
        try:
            token = _content(response)["token"]
            self.project_id: str = token["project"]["id"]
            self._http.headers["X-Auth-Token"] = response.headers["X-Subject-Token"]
            self._catalog = token["catalog"]
            self._compute_url = _endpoint(self._catalog, "compute", login)
        except (KeyError, TypeError):
            raise Unavailable(f"{_shown(login.auth_url)} is not an Identity v3 service") from None

    def _send(
        self, method: str, url: str, body: Any, query: Any = None, headers: Any = None
    ) -> requests.Response:
        try:
            response = self._http.request(
                method,
                url,
                params=query,
                json=body,
                headers=headers,
                timeout=(_CONNECT_SECONDS, _ANSWER_SECONDS),
                allow_redirects=False,  # the password and the token go nowhere else
                verify=self._http.verify,  # or REQUESTS_CA_BUNDLE would outrank the cloud's own
            )
        except (OSError, ValueError) as error:
            if reason := tls.explain(error, _CACERT):
                raise Unavailable(f"cannot use the cloud at {_shown(url)}: {reason}") from None
            raise Unavailable(
                f"the cloud at {_shown(url)} does not answer: {_cause(error)}"
            ) from None
        if response.status_code >= 300:
            raise Refused(response.status_code, _complaint(response))
        return response


def _session(login: Login) -> requests.Session:
    try:
        parts = urlsplit(login.auth_url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise ConfigError("OS_AUTH_URL or auth_url must be like https://HOST:PORT/identity/v3")
    if parts.scheme == "https":
        _check_files(login)
    http = requests.Session()
    http.trust_env = parts.hostname not in _LOOPBACK  # a proxy's loopback is not ours
    http.verify = login.verify and (login.cacert or True)
    http.cert = (login.cert, login.key) if login.cert and login.key else login.cert
    http.headers["OpenStack-API-Version"] = f"compute {MICROVERSION}"
    for scheme in ("http://", "https://"):
        http.mount(scheme, HTTPAdapter(pool_maxsize=_MOST_CONNECTIONS))
    return http


def _check_files(login: Login) -> None:
    is_folder = login.cacert and Path(login.cacert).is_dir()
    ca_file = login.cacert if login.verify and not is_folder else None
    if ca_file or login.cert or login.key:
        tls.client_context(
            tls.PemFile(ca_file, _CACERT),
            tls.PemFile(login.cert, "OS_CERT or cert"),
            tls.PemFile(login.key, "OS_KEY or key"),
        )


def _named(
    own_id: str | None, name: str | None, domain_id: str | None, domain_name: str | None
) -> dict[str, Any]:
    if own_id:
        return {"id": own_id}
    domain = {"id": domain_id} if domain_id else {"name": domain_name or "Default"}
    return {"name": name, "domain": domain}


def _endpoint(catalog: Any, kind: str, login: Login) -> str:
    interface = login.interface.removesuffix("URL")
    for service in catalog:
        for endpoint in service["endpoints"] if service["type"] == kind else ():
            in_region = login.region_name in (None, endpoint.get("region"))
            if in_region and endpoint["interface"] == interface:
                return str(endpoint["url"]).rstrip("/")
    region = f" in the region {login.region_name}" if login.region_name else ""
    raise ConfigError(f"the cloud's catalog has no {interface} {kind} endpoint{region}")


def _content(response: requests.Response) -> Any:
    try:
        return response.json() if response.content else None
    except ValueError:
        raise Unavailable(f"the answer from {_shown(response.url)} is not JSON") from None


def _complaint(response: requests.Response) -> str:
    try:
        (error,) = response.json().values()
        message = error["message"]
    except (ValueError, AttributeError, KeyError, TypeError):
        message = response.reason
    return f"{message} (HTTP {response.status_code})"


def _shown(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


def _cause(error: BaseException) -> str:
    """The innermost error is the one that says what went wrong."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return str(getattr(error, "strerror", None) or error)
