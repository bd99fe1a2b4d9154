"""Sets of host CPUs, written as libvirt writes them: `0-3,8,^1`."""

import re
from collections.abc import Iterable
from itertools import groupby

MOST_CPUS = 8192  # as in Linux

_PART = re.compile(r"(\^?)\s*(\d{1,9})(?:\s*-\s*(\d{1,9}))?", re.ASCII)


def parse_cpu_set(text: str) -> tuple[int, ...]:
    """Sorted. `^` leaves CPUs out wherever it stands. Raises ValueError."""
    masks = {"": 0, "^": 0}
    for part in filter(None, map(str.strip, text.split(","))):
        if not (match := _PART.fullmatch(part)):
            raise ValueError(part)
        first, last = int(match[2]), int(match[3] or match[2])
        if not first <= last < MOST_CPUS:
            raise ValueError(part)
        masks[match[1]] |= (2 << last) - (1 << first)
    if not (mask := masks[""] & ~masks["^"]):
        raise ValueError(text)
    return tuple(bit.start() for bit in re.finditer("1", f"{mask:b}"[::-1]))


def spell_cpu_set(cpus: Iterable[int]) -> str:
    parts = []
    for _, run in groupby(enumerate(sorted(set(cpus))), key=lambda pair: pair[1] - pair[0]):
        first, *rest = (cpu for _, cpu in run)
        parts.append(f"{first}-{rest[-1]}" if rest else str(first))
    return ",".join(parts)
