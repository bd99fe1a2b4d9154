"""A cloud's settings from clouds.yaml, secure.yaml and vendors' profiles. It is slow to import."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import requests
import yaml
from openstack.config import OpenStackConfig
from openstack.exceptions import ConfigException
from openstack.warnings import ConfigurationWarning

from hostler.model.errors import ConfigError
from hostler.runtime.files import read_text
from hostler.runtime.text import suggestion


def cloud_settings(name: str, variables: Mapping[str, str]) -> dict[str, Any]:
    """Those of `auth` stand beside the rest. `variables` give whatever the files leave out."""
    clouds_file, secure_file = (variables.get(f"client_{k}_file") for k in ("config", "secure"))
    config = _Config(
        config_files=[clouds_file] if clouds_file else None,
        secure_files=[secure_file] if secure_file else None,
        override_defaults={k: variables[k] for k in ("auth_type", "interface") if k in variables},
        load_envvars=False,
    )
    if not (path := config.config_filename):
        raise ConfigError(
            f"OS_CLOUD is {name}, but there is no clouds.yaml here, in ~/.config/openstack or in "
            "/etc/openstack; name one with OS_CLIENT_CONFIG_FILE"
        )
    if name not in (names := config.get_cloud_names()):
        raise ConfigError(f"{path} has no cloud {name}{suggestion(name, names)}")
    try:
        written = config.cloud_config["clouds"][name]
        if written.get("region_name") is None:
            written.pop("region_name", None)  # the SDK fails on one that is left empty
        # A profile may list regions, and have the region in its URL.
        region = None if "region_name" in written else variables.get("region_name")
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always", ConfigurationWarning)
            cloud = config.get_one(name, validate=False, region_name=region or "").config
        # The SDK takes only the text "true" for true, and not YAML's "yes".
        cloud["insecure"] = written.get("insecure", cloud.get("insecure"))
    except requests.RequestException:
        raise ConfigError(f"{path}: the profile of the cloud {name} cannot be fetched") from None
    except (ConfigException, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ConfigError(f"{path}: the cloud {name} cannot be read: {error}") from None
    given = {
        key: value for key, value in (cloud | cloud["auth"]).items() if value not in ("", None)
    }
    if "auth_url" not in {**variables, **given} and any(
        each.category is ConfigurationWarning for each in warned
    ):
        raise ConfigError(
            f"{path}: the cloud {name} has no auth_url, and its profile {cloud.get('profile')} is "
            "neither in a clouds-public.yaml nor known to openstacksdk"
        )
    return {**variables, **given}


class _TextLoader(yaml.SafeLoader):
    """Values stay text, so a password such as 0123 is not read as a number."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":merge", ":null"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


class _Config(OpenStackConfig):
    def _load_yaml_json_file(self, filelist: list[str]) -> Any:
        """The SDK's own skips a file with a mistake, and logs the line, password and all."""
        for path in map(Path, filelist):
            if len(filelist) == 1 or path.is_file():  # one that was named must exist
                return str(path), _read_clouds(path)
        return None, None


def _read_clouds(path: Path) -> dict[str, Any]:
    # PyYAML refuses a tab even at the end of a line.
    text = "\n".join(line.rstrip(" \t") for line in read_text(path).split("\n"))
    try:
        content = yaml.load(text, _TextLoader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        odd = "; use plain spaces, not tabs or no-break spaces" if {"\t", "\xa0"} & {*text} else ""
        raise ConfigError(f"{path}{line}: not valid YAML{odd}") from None
    sections = content if isinstance(content, dict) else {}
    return {
        key: found if isinstance(found := sections.get(key), dict) else {}
        for key in ("clouds", "public-clouds")
    }
