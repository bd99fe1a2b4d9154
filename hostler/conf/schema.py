"""Which sections and options exist, and the check of a file against them."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from oslo_config import cfg
from oslo_log import _options as log_options

from hostler.conf import networks, types
from hostler.conf.ini import Section, Setting, parse_ini, read_text, suggestion
from hostler.conf.options import SECTIONS


def _index(groups: Iterable[tuple[str | None, Iterable[cfg.Opt]]]) -> dict[str, dict[str, cfg.Opt]]:
    schema: dict[str, dict[str, cfg.Opt]] = {}
    for name, options in groups:
        schema.setdefault(name or "DEFAULT", {}).update({option.dest: option for option in options})
    return schema


SCHEMA = _index([*SECTIONS.items(), *log_options.list_opts()])


class Value(NamedTuple):
    option: cfg.Opt
    value: Any
    section: Section
    setting: Setting


Values = dict[str, dict[str, Value]]


def find_option(section: str, key: str) -> cfg.Opt | None:
    if section.startswith(networks.PREFIX):
        return next((option for option in networks.OPTIONS if option.dest == key), None)
    return SCHEMA.get(section, {}).get(key)


def read_values(paths: Iterable[Path]) -> Values:
    """Check every setting of these files. A later file overrides an earlier one."""
    values: Values = {}
    for path in paths:
        for name, settings in _read_file(path).items():
            values.setdefault(name, {}).update(settings)
    return values


def _read_file(path: Path) -> Values:
    values: Values = {}
    for section in parse_ini(read_text(path), path):
        _check_section_name(section)
        found = values.setdefault(section.name, {})
        for setting in section.settings:
            option = find_option(section.name, setting.key)
            if option is None:
                raise section.error("no such option" + _hint(section.name, setting.key), setting)
            value = types.convert(option, section, setting)
            earlier = found.get(setting.key)
            if option.multi:
                value = [*(earlier.value if earlier else []), value]
            elif earlier and earlier.value != value:
                raise section.error(f"is already set on line {earlier.setting.line}", setting)
            found[setting.key] = Value(option, value, section, setting)
    return values


def _check_section_name(section: Section) -> None:
    if section.name.startswith(networks.PREFIX):
        try:
            types.LABEL(section.name.removeprefix(networks.PREFIX))
        except ValueError as error:
            raise section.error(f"a network's name {error}") from None
    elif section.name not in SCHEMA:
        known = [*SCHEMA, networks.PREFIX + (section.name.partition(".")[2] or "NAME")]
        raise section.error("no such section" + suggestion(section.name, known))


def _hint(section: str, key: str) -> str:
    if section.startswith(networks.PREFIX):
        return suggestion(key, [option.dest for option in networks.OPTIONS])
    for other, options in SCHEMA.items():
        if key in options:
            return f" here; it belongs in [{other}]"
    return suggestion(key, SCHEMA[section])
