"""Waits until the API itself says that every host is up."""

import http.client
import json
import time
from collections.abc import Callable, Collection
from contextlib import closing
from typing import Any

from hostler.cli.local.client_files import Account
from hostler.model.errors import Unavailable

# A large fleet takes long to report, so only a lack of progress counts.
STALL_TIMEOUT = 120.0


def wait_for_hosts(
    address: tuple[str, int], admin: Account, names: Collection[str], check: Callable[[], None]
) -> None:
    """`check` raises if there is no point in waiting any longer."""
    token = None
    fewest_missing, deadline = len(names) + 1, time.monotonic() + STALL_TIMEOUT
    while True:
        check()
        asked_at = time.monotonic()
        try:
            token = token or _log_in(address, admin)
            missing = set(names) - _settled_hosts(address, token)
        except (OSError, http.client.HTTPException) as error:
            problem = f"the API does not answer ({error})"
        else:
            if not missing:
                return
            problem = f"{len(missing)} of {len(names)} hosts are not up, such as {min(missing)}"
            if len(missing) < fewest_missing:
                fewest_missing, deadline = len(missing), time.monotonic() + STALL_TIMEOUT
        if time.monotonic() > deadline:
            raise Unavailable(f"{problem}, after {STALL_TIMEOUT:g} s without progress")
        # Leave the conductor most of its time for the hosts' reports.
        time.sleep(min(5.0, max(0.03, 3 * (time.monotonic() - asked_at))))


def _log_in(address: tuple[str, int], account: Account) -> str:
    domain = {"name": "Default"}
    user = {"name": account.user, "password": account.password, "domain": domain}
    auth = {
        "identity": {"methods": ["password"], "password": {"user": user}},
        "scope": {"project": {"name": account.project, "domain": domain}},
    }
    headers = {"Content-Type": "application/json"}
    response, _ = _request(address, "/identity/v3/auth/tokens", headers, json.dumps({"auth": auth}))
    return response.headers["X-Subject-Token"]


def _settled_hosts(address: tuple[str, int], token: str) -> set[str]:
    """A host that an operator forced down stays down, and is not waited for."""
    headers = {"X-Auth-Token": token, "OpenStack-API-Version": "compute 2.11"}
    _, body = _request(address, "/compute/v2.1/os-services?binary=nova-compute", headers)
    return {
        service["host"]
        for service in body["services"]
        if service["state"] == "up" or service["forced_down"]
    }


def _request(
    address: tuple[str, int], path: str, headers: dict[str, str], body: str | None = None
) -> tuple[http.client.HTTPResponse, Any]:
    with closing(http.client.HTTPConnection(*address, timeout=60)) as connection:
        connection.request("POST" if body else "GET", path, body, headers)
        response = connection.getresponse()
        content = response.read()
    if response.status == http.client.SERVICE_UNAVAILABLE:
        raise http.client.HTTPException(f"status {response.status}")
    if response.status >= 300:
        detail = content[:300].decode(errors="replace")
        raise Unavailable(f"the API answered {response.status} to {path}: {detail}")
    return response, json.loads(content)
