"""Whether an application credential's access rules allow a request."""

import re
from collections.abc import Iterable

from hostler.model.application_credentials import AccessRule
from hostler.model.text.patterns import matcher
from hostler.runtime import timeslice

MOST_PATH_CHARACTERS = 512  # for wildcards, whose cost is the path's length times the rule's

_WILDCARD = re.compile(r"(\*\*|\*|\{[^{}/]*\})")


def allow(rules: Iterable[AccessRule], service: str, method: str, path: str) -> bool:
    if (service, method, path) == ("identity", "GET", "/v3/auth/tokens"):  # as in Keystone
        return True
    return any(
        (rule.service, rule.method) == (service, method) and _matches(rule.path, path)
        for rule in timeslice.paced(rules, every=2)
    )


def _matches(pattern: str, path: str) -> bool:
    """`*` and `{name}` stand for text within one segment, and `**` for anything."""
    parts = _WILDCARD.split(pattern.removesuffix("/"))  # every second one is a wildcard
    if len(parts) == 1 or len(path) > MOST_PATH_CHARACTERS or not path.startswith(parts[0]):
        return parts == [path]
    expression = "".join(
        re.escape(part) if index % 2 == 0 else ".*" if part == "**" else "[^/]+"
        for index, part in enumerate(parts)
    )
    return matcher(f"^{expression}$")(path)
