"""Kinds of value. Each refuses a bad one with a ValueError that says what it wants."""

import ipaddress
import math
import re
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from oslo_config import cfg, types

from hostler.conf.ini import Section, Setting

MAX_INTEGER = 2**31 - 1


class Checked(types.ConfigType[Any]):
    """An oslo.config type made from a function."""

    def __init__(self, wanted: str, convert: Callable[[str], Any]) -> None:
        super().__init__(type_name=wanted)
        self._convert = convert

    def __call__(self, value: Any) -> Any:
        try:
            return self._convert(str(value))
        except ValueError:
            raise ValueError(f"must be {self.type_name}") from None

    def _formatter(self, value: Any) -> str:
        return str(value)


def integer(low: int, high: int = MAX_INTEGER) -> Checked:
    return Checked(
        f"a whole number from {low} to {high}", lambda text: _within(int(text), low, high)
    )


def number(low: float, high: float) -> Checked:
    return Checked(
        f"a number from {low:.15g} to {high:.15g}", lambda text: _within(float(text), low, high)
    )


def matching(wanted: str, pattern: str) -> Checked:
    def convert(text: str) -> str:
        if not (text.isprintable() and re.fullmatch(pattern, text)):
            raise ValueError
        return text

    return Checked(wanted, convert)


def _within(value: float, low: float, high: float) -> float:
    if not low <= value <= high or math.isnan(value):
        raise ValueError
    return value


def _http_url(text: str) -> str:
    url = urlsplit(text)
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
        raise ValueError
    if url.query or url.fragment or url.username or " " in text:
        raise ValueError
    return text.rstrip("/")


def _cell(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", text):
        raise ValueError
    return text.lower()


BOOLEAN = Checked("true or false", types.Boolean())
SECONDS = number(0.001, 31_536_000)
RATIO = number(0.001, 1000)
PATH = matching("a path", r".+")
URL = matching("a URL, which starts with its scheme and ://", r"[A-Za-z][\w+.-]*://.*")
HTTP_URL = Checked("an http:// or https:// URL with no user, query or fragment", _http_url)
UUID = Checked("a UUID", lambda text: str(uuid.UUID(text)))
ADDRESS_RANGES = types.List(
    Checked("an address or a range such as 10.0.0.0/24", lambda t: str(ipaddress.ip_network(t)))
)
# Host names become the names of queues and folders.
HOST_NAME = matching(
    "at most 200 letters, digits, dots, dashes and underscores, starting with a letter or digit",
    r"[A-Za-z0-9][A-Za-z0-9._-]{0,199}",
)
CELL = Checked(
    "at most 64 letters, digits, dashes and underscores, starting with a letter or digit", _cell
)
ADDRESS = matching("an address or host name, with no port", r"[\w.-]+|[\w.%]*:[\w.%]*:[\w:.%]*")
LABEL = matching("1 to 255 printable characters", r".{1,255}")
# Clients write ZONE:HOST.
ZONE = matching("1 to 255 printable characters, without a colon", r"[^:]{1,255}")


def convert(option: cfg.Opt, section: Section, setting: Setting) -> Any:
    """The checked value of a setting. An empty one unsets an option that has no default."""
    if not setting.value and option.default is None:
        return None
    try:
        value = option.type(setting.value)
    except (ValueError, TypeError) as error:
        problem = str(error)
        if option.secret:
            problem = problem if isinstance(option.type, Checked) else "is not valid"
        elif isinstance(option.type, Checked):
            problem += f", not {setting.value[:80]!r}"
        raise section.error(problem, setting) from None
    if value is None:
        raise section.error("needs a value", setting)
    if option.type is PATH:
        home = str(Path.home()) if value.startswith("~/") else None
        return str(section.path.absolute().parent / (home + value[1:] if home else value))
    return value
