"""Compute microversions. In code a version is its minor number: 2.64 is 64."""

import re
from functools import cache, lru_cache

from conductor.api.framework.faults import HttpError
from hostler.model.errors import Invalid

OLDEST = 1
LATEST = 96

HEADER = "OpenStack-API-Version"
LEGACY_HEADER = "X-OpenStack-Nova-API-Version"

_VERSION = re.compile(r"([1-9][0-9]{0,8})\.(0|[1-9][0-9]{0,8})")


@lru_cache(maxsize=256)
def negotiate(header: str | None, legacy_header: str | None) -> int:
    asked = legacy_header
    for entry in (header or "").split(","):
        service, _, version = entry.strip().partition(" ")
        if service.lower() == "compute":
            asked = version
    if asked is None:
        return OLDEST
    asked = asked.strip()
    if asked.lower() == "latest":
        return LATEST
    match = _VERSION.fullmatch(asked)
    if not match:
        raise Invalid(f"{HEADER} must be a version such as 2.{LATEST}, or latest; not {asked!r}.")
    if match[1] != "2" or not OLDEST <= int(match[2]) <= LATEST:
        raise HttpError(
            406,
            f"Version {asked} is not supported. Minimum is 2.{OLDEST} and maximum is 2.{LATEST}.",
        )
    return int(match[2])


@cache
def echo(version: int) -> dict[str, str]:
    return {
        HEADER: f"compute 2.{version}",
        LEGACY_HEADER: f"2.{version}",
        "Vary": f"{HEADER}, {LEGACY_HEADER}",
    }
