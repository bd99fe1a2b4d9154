"""Which sections and options exist, and the check of a file against them."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from oslo_config import cfg
from oslo_log import _options as log_options

from hostler.conf import cells, networks, types
from hostler.conf.ini import Section, Setting, parse_ini, suggestion
from hostler.conf.options import SECTIONS
from hostler.model.hosts import DEFAULT_CELL
from hostler.runtime.files import read_text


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


def options_of_named(section: str) -> list[cfg.Opt]:
    """Those of a section such as [network.NAME]; none for any other."""
    kind, dot, _ = section.partition(".")
    return {networks.PREFIX: networks.OPTIONS, cells.PREFIX: cells.OPTIONS}.get(kind + dot, [])


def find_option(section: str, key: str) -> cfg.Opt | None:
    if named := options_of_named(section):
        return next((option for option in named if option.dest == key), None)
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
        if section.name.startswith(cells.PREFIX):
            section = _as_cell(section)
        else:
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


def _as_cell(section: Section) -> Section:
    try:
        name = types.CELL(section.name.removeprefix(cells.PREFIX))
    except ValueError as error:
        raise section.error(f"a cell's name {error}") from None
    if name == DEFAULT_CELL:
        raise section.error("that cell's broker is [DEFAULT] transport_url")
    if not section.settings:
        raise section.error("transport_url is required")
    return section._replace(name=cells.PREFIX + name)


def _check_section_name(section: Section) -> None:
    if section.name.startswith(networks.PREFIX):
        try:
            types.LABEL(section.name.removeprefix(networks.PREFIX))
        except ValueError as error:
            raise section.error(f"a network's name {error}") from None
    elif section.name not in SCHEMA:
        label = section.name.partition(".")[2] or "NAME"
        known = [*SCHEMA, networks.PREFIX + label, cells.PREFIX + label]
        raise section.error("no such section" + suggestion(section.name, known))


def _hint(section: str, key: str) -> str:
    if named := options_of_named(section):
        return suggestion(key, [option.dest for option in named])
    for other, options in SCHEMA.items():
        if key in options:
            return f" here; it belongs in [{other}]"
    return suggestion(key, SCHEMA[section])
