"""What an operator declares about a host, beyond what its hardware says."""

import re
from typing import NamedTuple

from oslo_config.cfg import MultiOpt, Opt

from hostler.conf import types
from hostler.conf.cpu_sets import MOST_CPUS, parse_cpu_set

MOST_NAMES = 256

_KIB_PER_UNIT = {"": 1, "k": 1, "m": 2**10, "g": 2**20}


class ReservedPages(NamedTuple):
    cell: int
    size_kib: int
    pages: int


def _words(text: str) -> list[str]:
    text = " ".join(text.split())  # a no-break space is a space too
    words = re.findall(r"[^\s,;]+", re.sub(r" ?[:=] ?", ":", text))
    if not (text.isascii() and 0 < len(words) <= MOST_NAMES):
        raise ValueError
    return words


def _traits(text: str) -> tuple[str, ...]:
    names = {word.upper() for word in _words(text)}
    if not all(re.fullmatch(r"[A-Z][A-Z0-9_]{0,254}", name) for name in names):
        raise ValueError
    return tuple(sorted(names))


def _resources(text: str) -> tuple[tuple[str, int], ...]:
    counts: dict[str, int] = {}
    for word in _words(text):
        match = re.fullmatch(r"(CUSTOM_[A-Z0-9_]{1,248}):(\d{1,9})", word.upper())
        if not match or match[1] in counts:
            raise ValueError
        counts[match[1]] = int(match[2])
    return tuple(sorted((name, count) for name, count in counts.items() if count))


def _reserved_pages(text: str) -> tuple[ReservedPages, ...]:
    words, found = _words(text.lower()), []
    for start in range(0, len(words), 3):
        match = re.fullmatch(
            r"count:(\d{1,12}) node:(\d{1,5}) size:(\d{1,12})(?:([kmg])i?b)?",
            " ".join(sorted(words[start : start + 3])),
        )
        if not match:
            raise ValueError
        size_kib = int(match[3]) * _KIB_PER_UNIT[match[4] or ""]
        found.append(ReservedPages(int(match[2]), size_kib, int(match[1])))
    return tuple(found)


CPU_SET = types.Checked(f"a set of CPUs below {MOST_CPUS}, such as 0-3,8,^1", parse_cpu_set)

# In [DEFAULT]. A section of a fleet file may override them.
CAPACITY = [
    Opt(
        "cpu_allocation_ratio",
        types.RATIO,
        default=4.0,
        help="vCPUs that may be claimed for each CPU of a host.",
    ),
    Opt(
        "ram_allocation_ratio",
        types.RATIO,
        default=1.0,
        help="Memory that may be claimed, as a multiple of a host's.",
    ),
    Opt(
        "disk_allocation_ratio",
        types.RATIO,
        default=1.0,
        help="Disk that may be claimed, as a multiple of a host's.",
    ),
    Opt(
        "reserved_host_memory_mb",
        types.integer(0),
        default=512,
        help="MiB of memory kept for the host itself.",
    ),
    Opt(
        "reserved_host_disk_mb",
        types.integer(0),
        default=0,
        help="MiB of disk kept for the host itself.",
    ),
    Opt("reserved_host_cpus", types.integer(0), default=0, help="CPUs kept for the host itself."),
]

# In [libvirt], and in a section of a fleet file.
OPTIONS = [
    Opt("cpu_shared_set", CPU_SET, help="The host CPUs on which unpinned vCPUs run."),
    Opt("cpu_dedicated_set", CPU_SET, help="The host CPUs to which vCPUs are pinned."),
    MultiOpt(
        "reserved_huge_pages",
        types.Checked("one or more of node:0,size:2048,count:64", _reserved_pages),
        help="Huge pages that no guest may have, such as node:0,size:2048,count:64. "
        "May be repeated.",
    ),
    Opt(
        "traits",
        types.Checked(f"up to {MOST_NAMES} names such as CUSTOM_FAST_NIC, with commas", _traits),
        help="Traits that the host has beside those of its hardware.",
    ),
    Opt(
        "resources",
        types.Checked(
            f"up to {MOST_NAMES} different classes with counts, such as CUSTOM_FPGA:4", _resources
        ),
        help="Countable things that the host has, such as CUSTOM_FPGA:4.",
    ),
    Opt("rack", types.LABEL, help="The host's rack, for server groups of that scope."),
]
