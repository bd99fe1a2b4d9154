"""Finds the installed rules by their entry points."""

from importlib import metadata
from typing import NamedTuple, TypeVar

from oslo_config.cfg import ConfigOpts

from hostler.model.errors import ConfigError
from scheduler.rules import Filter, Rule, Weigher

R = TypeVar("R", bound=Rule)


class RuleSet(NamedTuple):
    filters: dict[str, Filter]  # in their order
    weighers: dict[str, Weigher]


def load_rules(conf: ConfigOpts) -> RuleSet:
    filters = _load("hostler.filters", Filter, conf)  # type: ignore[type-abstract]
    weighers = _load("hostler.weighers", Weigher, conf)  # type: ignore[type-abstract]
    return RuleSet(dict(sorted(filters.items(), key=lambda named: named[1].order)), weighers)


def _load(group: str, base: type[R], conf: ConfigOpts) -> dict[str, R]:
    rules: dict[str, R] = {}
    for point in sorted(metadata.entry_points(group=group), key=lambda point: point.name):
        label = f"the rule {point.name} ({point.value}) of the entry point group {group}"
        if point.name in rules:
            raise ConfigError(f"{label} has the name of another")
        try:
            rule = point.load()(conf)
        except Exception as error:
            raise ConfigError(f"cannot load {label}: {error}") from error
        if not isinstance(rule, base):
            raise ConfigError(f"{label} is not a {base.__name__}")
        rules[point.name] = rule
    if not rules:
        raise ConfigError(f"the entry point group {group} is empty; install Hostler again")
    return rules
