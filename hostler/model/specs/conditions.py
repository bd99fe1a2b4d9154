"""Conditions on a host's labels and attributes, as extra specs and image properties write them."""

import math
import operator
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from packaging.specifiers import SpecifierSet

from hostler.model.errors import Invalid

Value = str | int | float | tuple[str, ...]

# The first part of the path in `capabilities:PATH`.
HOST_ATTRIBUTES = frozenset(
    {
        *("host", "hypervisor_hostname", "nodename", "host_ip"),
        *("cpu_info", "hypervisor_type", "hypervisor_version"),
        *("vcpus_total", "total_usable_ram_mb", "total_usable_disk_gb"),
        *("cpu_allocation_ratio", "ram_allocation_ratio", "disk_allocation_ratio"),
        *("vcpus_used", "free_ram_mb", "free_disk_mb", "disk_mb_used"),
        *("num_instances", "failed_builds"),
    }
)

_Comparison = Callable[[Any, Any], bool]
_ORDERS: dict[str, _Comparison] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_NUMERIC = {"=": operator.ge} | {sign: _ORDERS[sign] for sign in ("==", "!=", "<=", ">=")}
_TEXTUAL = {f"s{sign}": compare for sign, compare in _ORDERS.items()}
_OPERATORS = (*_NUMERIC, *_TEXTUAL, "<in>", "<all-in>", "<or>")
_MEANT_AS_OPERATOR = re.compile(r"[<>]=?[-+.\d]*|[=!]?=[-+.\d]+|<[a-z-]+>")
_VERSION_BOUND = re.compile(r"\s*([<>]=?|[=!]=)\s*([0-9]{1,3}(?:\.[0-9]{1,3}){0,2})\s*")


def check(condition: str) -> str:
    """Raises Invalid for a condition that cannot mean what its writer meant."""
    _parse(condition)
    return condition


def matches(value: Value, condition: str) -> bool:
    """Whether a host's value meets a checked condition. A list does if one of its items does."""
    sign, operands = _parse(condition)
    if sign in ("<in>", "<all-in>"):
        # Whole items of a list, so that avx2 does not pass for avx.
        within = value if isinstance(value, tuple) else str(value)
        return all(operand in within for operand in operands)
    if isinstance(value, tuple):
        return any(matches(item, condition) for item in value)
    if sign in _NUMERIC:
        number = _number(value)
        return number is not None and _NUMERIC[sign](number, float(operands[0]))
    if sign in _TEXTUAL:
        return _TEXTUAL[sign](str(value), operands[0])
    return str(value) in operands


def check_version_range(text: str) -> str:
    _range(text)
    return text


@lru_cache(maxsize=1024)
def in_version_range(version: int, text: str) -> bool:
    """`version` is written as libvirt does: 7.2.1 is 7002001."""
    return spell_version(version) in _range(text)


def spell_version(version: int) -> str:
    return f"{version // 1_000_000}.{version // 1000 % 1000}.{version % 1000}"


@lru_cache(maxsize=4096)
def _parse(condition: str) -> tuple[str, tuple[str, ...]]:
    """The operator, or "" for plain equality, and the operands."""
    sign, *words = condition.split() or [""]
    if sign not in _OPERATORS:
        if _MEANT_AS_OPERATOR.fullmatch(sign):
            raise Invalid(
                f"{condition!r} must start with one of {' '.join(_OPERATORS)} and a space, "
                "or be a plain value."
            )
        return "", (condition,)
    if sign == "<or>":
        if len(words) % 2 == 0 or set(words[1::2]) - {sign} or sign in words[::2]:
            raise Invalid(f"{condition!r} must have the form '<or> one <or> other'.")
        return sign, tuple(words[::2])
    if not words or (len(words) > 1 and sign != "<all-in>"):
        count = "at least" if sign == "<all-in>" else "exactly"
        raise Invalid(f"{condition!r} must have {count} one word after {sign}.")
    if sign in _NUMERIC and _number(words[0]) is None:
        raise Invalid(f"{condition!r} must have a number after {sign}; s== compares text.")
    return sign, tuple(words)


def _number(value: str | float) -> float | None:
    try:
        number = float(value)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


@lru_cache(maxsize=256)
def _range(text: str) -> SpecifierSet:
    # Python's ranges would also take 7.*, 7rc1 and libvirt's 7002000.
    if not all(map(_VERSION_BOUND.fullmatch, text.split(","))):
        raise Invalid(f"{text!r} must be a range of versions, such as '>=7.2, <10'.")
    return SpecifierSet(text)
