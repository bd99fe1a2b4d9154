"""The commands' client of a cloud's API, over keystoneauth. Threads may share one."""

import os
from collections.abc import Mapping
from configparser import ConfigParser
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

import requests
from keystoneauth1 import exceptions, loading
from keystoneauth1.session import Session
from requests.adapters import HTTPAdapter

from hostler.model.errors import ConfigError, HostlerError, Unavailable
from hostler.runtime import tls

MICROVERSION = "2.96"
_LAST_WITH_NETWORKS = "2.35"
_CONNECT_SECONDS, _ANSWER_SECONDS = 10, 120
_MOST_CONNECTIONS = 64
_LOOPBACK = ("127.0.0.1", "::1", "localhost")
_CACERT = "OS_CACERT or cacert"
_USUAL_AUTH_TYPES = "password, token or v3applicationcredential"
_PROJECT = ("project_name", "project_id")
# One setting of each group. keystoneauth would leave it to the cloud to miss some.
_REQUIRED = {
    "v3password": (("username", "user_id"), ("password",), _PROJECT),
    "v3token": (("token",), _PROJECT),
    "v3applicationcredential": (
        ("application_credential_id", "application_credential_name"),
        ("application_credential_secret",),
    ),
}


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
    """It logs in as it is made, and again when its token ends.

    The settings bear the names that clouds.yaml gives them.
    """

    def __init__(self, **settings: Any) -> None:
        self._settings = settings
        self._auth = _auth_plugin(settings)
        self.session = _Session(self._auth, settings)
        self.identity_url = settings["auth_url"].rstrip("/").removesuffix("/v3") + "/v3"
        try:
            self._log_in()
        except BaseException:
            self.close()
            raise

    @classmethod
    def from_environment(cls) -> Self:
        return cls(**find_settings(os.environ))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.session.session.close()

    def compute(self, method: str, path: str, body: Any = None, **query: Any) -> Any:
        return self._request(method, self.compute_url + path, json=body, params=query)

    def identity(self, method: str, path: str, body: Any = None, **query: Any) -> Any:
        return self._request(method, self.identity_url + path, json=body, params=query)

    def image(self, method: str, path: str, body: Any = None, **query: Any) -> Any:
        return self._request(method, self._endpoint("image") + path, json=body, params=query)

    def network(self, method: str, path: str, body: Any = None, **query: Any) -> Any:
        url = f"{self._endpoint('network')}/v2.0{path}"
        return self._request(method, url, json=body, params=query)

    def networks(self) -> Any:
        """Those that the project's servers may join. The Networking API shows an admin all."""
        headers = {"OpenStack-API-Version": f"compute {_LAST_WITH_NETWORKS}"}
        url = f"{self.compute_url}/os-tenant-networks"
        return self._request("GET", url, headers=headers)["networks"]

    def _request(self, method: str, url: str, **options: Any) -> Any:
        return _content(self.session.request(url, method, **options))

    def _log_in(self) -> None:
        where = _shown(self.identity_url)
        try:
            access = self._auth.get_access(self.session)
            self.project_id: str = access.project_id
            self._catalog = access.service_catalog
            self.compute_url = self._endpoint("compute")
        except Refused as error:
            raise Refused(error.status, f"cannot log in at {where}: {error}") from None
        except (exceptions.InvalidResponse, KeyError, TypeError):
            raise Unavailable(f"{where} is not an Identity v3 service") from None
        except exceptions.ClientException as error:
            raise ConfigError(f"cannot log in at {where}: {error}") from None

    def _endpoint(self, kind: str) -> str:
        interface = self._settings.get("interface", "public").removesuffix("URL")
        region = self._settings.get("region_name")
        try:
            url: str = self._catalog.url_for(kind, interface, region)
        except exceptions.EndpointNotFound:
            where = f" in the region {region}" if region else ""
            raise ConfigError(
                f"the cloud's catalog has no {interface} {kind} endpoint{where}"
            ) from None
        return url.rstrip("/")


def find_settings(environment: Mapping[str, str]) -> dict[str, Any]:
    """The cloud that OS_CLOUD names. Other OS_* variables give whatever it leaves out."""
    variables = {
        key[3:].lower(): text for key, text in environment.items() if key.startswith("OS_") and text
    }
    if cloud := variables.get("cloud"):
        from hostler.cli.clouds_yaml import cloud_settings

        return cloud_settings(cloud, variables)
    if "auth_url" not in variables:
        raise ConfigError(
            "no cloud is chosen; set OS_CLOUD, or source an openrc file "
            "such as the one that hostler up writes"
        )
    return variables


def _auth_plugin(settings: Mapping[str, Any]) -> Any:
    given = settings.get("auth_type", "password")
    # The plain names would first ask the cloud which versions it speaks.
    kind = f"v3{given}" if given in ("password", "token") else given
    if not kind.startswith("v3"):
        raise ConfigError(f"auth_type {given} is not supported; use {_USUAL_AUTH_TYPES}")
    for keys in (("auth_url",), *_REQUIRED.get(kind, ())):
        if not settings.keys() & keys:
            cloud = settings.get("cloud")
            in_file = f", and the cloud {cloud} has no {keys[0]}" if cloud else ""
            raise ConfigError(f"OS_{keys[0].upper()} is not set{in_file}")
    values = {"user_domain_name": "Default", "project_domain_name": "Default", **settings}
    for other_scope in ("domain_id", "domain_name", "system_scope"):
        values.pop(other_scope, None)  # the commands work in a project
    try:
        loader: Any = loading.get_plugin_loader(kind)
        return loader.load_from_options_getter(lambda option: values.get(option.dest))
    except exceptions.ClientException as error:
        raise ConfigError(f"auth_type {given} cannot be used: {error}") from None


class _Session(Session):
    """Whatever goes wrong, in a login too, is raised as one of Hostler's errors."""

    def __init__(self, auth: Any, settings: Mapping[str, Any]) -> None:
        try:
            url = urlsplit(settings["auth_url"])
            usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
        except ValueError:
            usable = False
        if not usable:
            raise ConfigError("OS_AUTH_URL or auth_url must be like https://HOST:PORT/identity/v3")
        http = requests.Session()
        http.trust_env = url.hostname not in _LOOPBACK  # a proxy's loopback is not ours
        for scheme in ("http://", "https://"):
            http.mount(scheme, HTTPAdapter(pool_maxsize=_MOST_CONNECTIONS))
        super().__init__(
            auth,
            http,
            redirect=False,  # the password and the token go nowhere else
            additional_headers={"OpenStack-API-Version": f"compute {MICROVERSION}"},
            app_name="hostler",
        )
        self.verify, self.cert = _tls_arguments(settings, check_files=url.scheme == "https")

    def request(self, url: str, method: str, **options: Any) -> requests.Response:  # type: ignore[override]
        options |= {"timeout": (_CONNECT_SECONDS, _ANSWER_SECONDS), "log": False}
        options["raise_exc"] = False
        try:
            response = super().request(url, method, **options)
        except (exceptions.ConnectionError, OSError, ValueError) as error:
            if reason := tls.explain(error, _CACERT):
                raise Unavailable(f"cannot use the cloud at {_shown(url)}: {reason}") from None
            raise Unavailable(
                f"the cloud at {_shown(url)} does not answer: {_cause(error)}"
            ) from None
        if response.status_code >= 300:
            raise Refused(response.status_code, _error_message(response))
        return response


def _tls_arguments(settings: Mapping[str, Any], check_files: bool) -> tuple[Any, Any]:
    """`verify` and `cert`, as requests takes them."""
    verify = _switch(settings, "verify", True) and not _switch(settings, "insecure", False)
    cacert, cert, key = (
        settings.get(name) and os.path.expanduser(settings[name])  # noqa: PTH111 (pathlib's can raise)
        for name in ("cacert", "cert", "key")
    )
    ca_file = cacert if verify and cacert and not Path(cacert).is_dir() else None
    if check_files and (ca_file or cert or key):
        tls.client_context(
            tls.PemFile(ca_file, _CACERT),
            tls.PemFile(cert, "OS_CERT or cert"),
            tls.PemFile(key, "OS_KEY or key"),
        )
    return verify and (cacert or True), (cert, key) if cert and key else cert


def _switch(settings: Mapping[str, Any], name: str, default: bool) -> bool:
    value = ConfigParser.BOOLEAN_STATES.get(str(settings.get(name, default)).strip().lower())
    if value is None:
        raise ConfigError(f"OS_{name.upper()} or {name} must be true or false")
    return value


def _content(response: requests.Response) -> Any:
    try:
        return response.json() if response.content else None
    except ValueError:
        raise Unavailable(f"the answer from {_shown(response.url)} is not JSON") from None


def _error_message(response: requests.Response) -> str:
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
