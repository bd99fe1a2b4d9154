"""Query strings."""

from collections.abc import Collection
from datetime import UTC, datetime
from urllib.parse import parse_qsl

from conductor.api.framework.fields import MOST_INTEGER, is_integer
from hostler.model.errors import Invalid, bad_parameter

MOST_PARAMETERS = 100
MOST_CHARACTERS = 8192

_TRUE = ("", "1", "t", "true", "on", "y", "yes")  # a bare `?all_tenants` counts
_FALSE = ("0", "f", "false", "off", "n", "no")


class Query:
    """Each getter refuses a bad value by name. Of a repeated parameter, the last one counts."""

    def __init__(self, query_string: str) -> None:
        self.pairs = _parse(query_string) if query_string else []
        self._last = dict(self.pairs)

    def __contains__(self, name: str) -> bool:
        return name in self._last

    def refuse_all_but(self, allowed: Collection[str]) -> None:
        for name in self._last:
            if name not in allowed:
                takes = ", ".join(sorted(allowed)) or "none"
                raise Invalid(f"The query parameter {name!r} is not supported. Supported: {takes}.")

    def text(self, name: str) -> str | None:
        return self._last.get(name)

    def texts(self, name: str) -> list[str]:
        return [value for key, value in self.pairs if key == name]

    def flag(self, name: str) -> bool | None:
        value = self._last.get(name)
        if value is None:
            return None
        if value.lower() not in _TRUE + _FALSE:
            raise bad_parameter(name, "true or false")
        return value.lower() in _TRUE

    def integer(self, name: str, least: int = 0, most: int = MOST_INTEGER) -> int | None:
        value = self._last.get(name)
        if value is None:
            return None
        if not is_integer(least, most, value):
            raise bad_parameter(name, f"an integer from {least} to {most}")
        return int(value)

    def time(self, name: str) -> float | None:
        value = self._last.get(name)
        return None if value is None else parse_time(name, value, "a time")

    def period(self) -> tuple[float | None, float | None]:
        since, before = self.time("changes-since"), self.time("changes-before")
        if since is not None and before is not None and since > before:
            raise bad_parameter("changes-since", "no later than changes-before")
        return since, before


def parse_time(name: str, text: str, wanted: str, prefix: str = "") -> float:
    """Seconds since the epoch. A time with no zone is in UTC."""
    try:
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        raise bad_parameter(name, f"{wanted} such as {prefix}2030-01-31T12:00:00Z") from None


def check_choice(name: str, value: str | None, choices: Collection[str]) -> None:
    if value is not None and value not in choices:
        raise bad_parameter(name, f"one of: {', '.join(choices)}")


def _parse(query_string: str) -> list[tuple[str, str]]:
    if len(query_string) > MOST_CHARACTERS or query_string.count("&") >= MOST_PARAMETERS:
        raise Invalid(
            f"A query string may have {MOST_PARAMETERS} parameters "
            f"and {MOST_CHARACTERS} characters at most."
        )
    try:
        text = query_string.encode("latin-1").decode()  # WSGI passes bytes as Latin-1
        pairs = parse_qsl(text, keep_blank_values=True, errors="strict")
    except UnicodeError:
        raise Invalid("The query string is not valid UTF-8.") from None
    for name, value in pairs:
        if "\0" in name or "\0" in value:
            raise bad_parameter(repr(name), "free of NUL characters")
    return pairs
