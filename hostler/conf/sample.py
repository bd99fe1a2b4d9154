"""The commented sample of every option: `python -m hostler.conf.sample`."""

import textwrap
from collections.abc import Iterable, Iterator
from typing import Any

from oslo_config.cfg import Opt

from hostler.conf import cells, networks, types
from hostler.conf.ini import as_written
from hostler.conf.options import RELOADABLE, SECTIONS

WIDTH = 100

_HEADER = """\
# Every option of Hostler's services, with its default. Copy those that you change to
# /etc/hostler/hostler.conf or to a service's own file. An option with no value shown is unset.
# A change needs a restart, unless the option says that SIGHUP reloads it.
#
# `python -m hostler.conf.sample` writes this file.
"""

_SELF_EVIDENT = (types.BOOLEAN, types.PATH, types.SECONDS, types.URL)

# Of oslo.log's many options, those that an operator is likely to want.
_LOGGING = [
    Opt("debug", types.BOOLEAN, default=False, help="Log every request and message."),
    Opt("log_file", types.PATH, help="The log, by its full path. If unset, standard output."),
    Opt("use_json", types.BOOLEAN, default=False, help="Log one JSON object to a line."),
]


def render() -> str:
    sections = SECTIONS | {"DEFAULT": [*SECTIONS["DEFAULT"], *_LOGGING]}
    lines = [_HEADER]
    for name in sorted(sections, key=lambda name: (name != "DEFAULT", name)):
        lines += [f"[{name}]", "", *_options(name, sections[name])]
    lines += ["# A section like this tells conductors of a cell: a broker with agents of its own."]
    lines += [f"#[{cells.PREFIX}NAME]", "", *_options(cells.PREFIX, cells.OPTIONS)]
    lines += ["# A section like this, which may be empty, declares a network."]
    lines += [f"#[{networks.PREFIX}NAME]", "", *_options(networks.PREFIX, networks.OPTIONS)]
    return "\n".join(lines)


def _options(section: str, options: Iterable[Opt]) -> Iterator[str]:
    for option in options:
        notes = [option.help or ""]
        if isinstance(option.type, types.Checked) and option.type not in _SELF_EVIDENT:
            notes.append(f"Must be {option.type.type_name}.")
        if option.multi:
            notes.append("May be repeated.")
        if (section, option.dest) in RELOADABLE:
            notes.append("SIGHUP reloads it.")
        yield from textwrap.wrap(
            " ".join(notes), WIDTH, initial_indent="# ", subsequent_indent="# "
        )
        default = option.default if option.sample_default is None else option.sample_default
        yield f"#{option.dest} = {as_written(_text(default))}".rstrip()
        yield ""


def _text(value: Any) -> str:
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case float():
            return f"{value:.15g}"
        case dict():
            return ",".join(f"{key}:{_text(each)}" for key, each in value.items())
        case list() | tuple():
            return ",".join(map(_text, value))
        case _:
            return str(value)


if __name__ == "__main__":
    print(render(), end="")
