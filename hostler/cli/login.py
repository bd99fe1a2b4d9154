"""Finds the cloud and the account, as the `openstack` client does."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from msgspec import Struct

from hostler.conf.ini import suggestion
from hostler.model.errors import ConfigError
from hostler.runtime.files import read_text

_PASSWORD_TYPES = ("password", "v3password")


class Login(Struct, frozen=True, kw_only=True):
    """The fields bear the names that clouds.yaml gives them."""

    auth_url: str
    password: str
    username: str | None = None
    user_id: str | None = None
    user_domain_name: str | None = None
    user_domain_id: str | None = None
    project_name: str | None = None
    project_id: str | None = None
    project_domain_name: str | None = None
    project_domain_id: str | None = None
    region_name: str | None = None
    interface: str = "public"
    cacert: str | None = None
    cert: str | None = None
    key: str | None = None
    verify: bool = True


def find_login(environment: Mapping[str, str]) -> Login:
    """The cloud that OS_CLOUD names. Other OS_* variables give whatever it leaves out."""
    settings = {
        key[3:].lower(): text for key, text in environment.items() if key.startswith("OS_") and text
    }
    if cloud := settings.get("cloud"):
        settings |= _named_cloud(cloud, environment)
    elif "auth_url" not in settings:
        raise ConfigError(
            "no cloud is chosen; set OS_CLOUD, or source an openrc file "
            "such as the one that hostler up writes"
        )
    if (kind := settings.get("auth_type", "password")) not in _PASSWORD_TYPES:
        raise ConfigError(f"auth_type {kind} is not supported; use password")
    for keys in (
        ("auth_url",),
        ("username", "user_id"),
        ("password",),
        ("project_name", "project_id"),
    ):
        if not settings.keys() & keys:
            in_file = f", and the cloud {cloud} has no {keys[0]}" if cloud else ""
            raise ConfigError(f"OS_{keys[0].upper()} is not set{in_file}")
    insecure = _is_true(settings.get("insecure", "no"))
    verify = _is_true(settings.pop("verify", "yes")) and not insecure
    fields = {key: text for key, text in settings.items() if key in Login.__struct_fields__}
    for key in fields.keys() & {"cacert", "cert", "key"}:
        fields[key] = os.path.expanduser(fields[key])  # noqa: PTH111 (pathlib's can raise)
    return Login(**fields, verify=verify)


def _named_cloud(name: str, environment: Mapping[str, str]) -> dict[str, str]:
    path = _find_file("clouds", environment.get("OS_CLIENT_CONFIG_FILE"), environment)
    if path is None:
        raise ConfigError(
            f"OS_CLOUD is {name}, but there is no clouds.yaml here, in ~/.config/openstack or in "
            "/etc/openstack; name one with OS_CLIENT_CONFIG_FILE"
        )
    clouds = _clouds_in(path)
    if name not in clouds:
        raise ConfigError(f"{path} has no cloud {name}{suggestion(name, clouds)}")
    settings = _flattened(clouds[name])
    if secure := _find_file("secure", environment.get("OS_CLIENT_SECURE_FILE"), environment):
        settings |= _flattened(_clouds_in(secure).get(name))
    return settings


def _find_file(stem: str, given: str | None, environment: Mapping[str, str]) -> Path | None:
    if given:
        return Path(given)
    config = Path(environment.get("HOME") or Path.home(), ".config")
    parents = (Path(environment.get("XDG_CONFIG_HOME") or config), config, Path("/etc"))
    for folder in (Path(), *(parent / "openstack" for parent in parents)):
        for suffix in ("yaml", "yml", "json"):
            if (path := folder / f"{stem}.{suffix}").is_file():
                return path
    return None


class _TextLoader(yaml.SafeLoader):
    """Values stay text, so a password such as 0123 is not read as a number. `<<` still merges."""

    yaml_implicit_resolvers = {"<": yaml.SafeLoader.yaml_implicit_resolvers["<"]}  # noqa: RUF012


def _clouds_in(path: Path) -> dict[str, Any]:
    # PyYAML refuses a tab even at the end of a line.
    text = "\n".join(line.rstrip(" \t") for line in read_text(path).split("\n"))
    try:
        content = yaml.load(text, _TextLoader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        # The parser's own message quotes the line, which may hold a password.
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        odd = "; use plain spaces, not tabs or no-break spaces" if {"\t", "\xa0"} & {*text} else ""
        raise ConfigError(f"{path}{line}: not valid YAML{odd}") from None
    clouds = content.get("clouds") if isinstance(content, dict) else None
    return clouds if isinstance(clouds, dict) else {}


def _flattened(cloud: Any) -> dict[str, str]:
    if not isinstance(cloud, dict):
        return {}
    auth = cloud.get("auth")
    merged = cloud | auth if isinstance(auth, dict) else cloud
    return {
        key.replace("-", "_"): text
        for key, text in merged.items()
        if text and isinstance(text, str)
    }


def _is_true(text: str) -> bool:
    return text.strip().lower() not in ("false", "no", "off", "0")
