"""The files that tell clients how to reach a local cloud."""

import shlex
from typing import NamedTuple

import yaml

from hostler.cli.local.state import StateDir
from hostler.runtime.files import write_private


class Account(NamedTuple):
    user: str
    password: str
    project: str
    role: str


def write_client_files(
    state: StateDir, url: str, region: str, admin: Account, demo: Account
) -> None:
    clouds = {"hostler": _cloud(url, region, admin), "hostler-demo": _cloud(url, region, demo)}
    write_private(state.root / "openrc", _openrc(url, region, admin), durable=False)
    write_private(state.root / "demo-openrc", _openrc(url, region, demo), durable=False)
    write_private(
        state.root / "clouds.yaml",
        yaml.safe_dump({"clouds": clouds}, sort_keys=False),
        durable=False,
    )


def _auth(url: str, account: Account) -> dict[str, str]:
    return {
        "auth_url": f"{url}/identity/v3",
        "username": account.user,
        "password": account.password,
        "project_name": account.project,
        "user_domain_name": "Default",
        "project_domain_name": "Default",
    }


def _cloud(url: str, region: str, account: Account) -> dict[str, object]:
    return {"auth": _auth(url, account), "region_name": region, "identity_api_version": "3"}


def _openrc(url: str, region: str, account: Account) -> str:
    variables = {**_auth(url, account), "region_name": region, "identity_api_version": "3"}
    return (
        "# What is left over from another cloud would take precedence.\n"
        "unset OS_CLOUD OS_TOKEN OS_AUTH_TYPE OS_PROJECT_ID OS_USER_ID OS_SYSTEM_SCOPE\n"
        "unset OS_USER_DOMAIN_ID OS_PROJECT_DOMAIN_ID OS_TENANT_ID OS_TENANT_NAME\n"
    ) + "".join(f"export OS_{key.upper()}={shlex.quote(text)}\n" for key, text in variables.items())
