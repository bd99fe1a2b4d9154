"""SIGHUP: reading the configuration again, and applying what a running service can."""

import logging
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from oslo_config.cfg import ConfigOpts

from hostler.conf.options import RELOADABLE
from hostler.model.errors import HostlerError
from hostler.runtime import logs

LOG = logging.getLogger(__name__)

_Key = tuple[str, str]


def reload(conf: ConfigOpts, read: Callable[[], ConfigOpts], apply: Callable[[], None]) -> str:
    """Change `conf` and have `apply` act on it, or change nothing. Returns what was logged."""
    logs.reopen_files()
    old, old_levels = _flat(conf), logs.parse_levels(conf)
    applied: list[_Key] = []
    try:
        fresh = read()
        new = _flat(fresh)
        changed = sorted(key for key in old | new if old.get(key) != new.get(key))
        applied = [key for key in changed if key in RELOADABLE]
        _set(conf, applied, new)
        levels = logs.parse_levels(conf)
        apply()
    except Exception as error:
        _set(conf, applied, old)
        report = f"Not reloaded, and the old settings stay: {error}"
        LOG.error("%s", report, exc_info=not isinstance(error, HostlerError))
        return report
    logs.set_levels(levels, old_levels)
    report = f"Reloaded {_names(applied)}." if applied else "Reloaded, with no change to apply."
    if waiting := [key for key in changed if key not in RELOADABLE]:
        report += f" These changes need a restart: {_names(waiting)}."
    LOG.log(logging.WARNING if waiting else logging.INFO, "%s", report)
    return report


def _flat(conf: ConfigOpts) -> dict[_Key, Any]:
    values: dict[_Key, Any] = {}
    for name, value in conf.items():
        if isinstance(value, ConfigOpts.GroupAttr):
            values[name, ""] = True  # a network's section says something even when it is empty
            values |= {(name, key): each for key, each in value.items()}
        else:
            values["DEFAULT", name] = value
    return values


def _set(conf: ConfigOpts, keys: Iterable[_Key], values: Mapping[_Key, Any]) -> None:
    for section, key in keys:
        conf.set_override(key, values[section, key], None if section == "DEFAULT" else section)


def _names(keys: Iterable[_Key]) -> str:
    """Never the values, which may be secrets."""
    return ", ".join(f"[{section}] {key}".strip() for section, key in keys)
