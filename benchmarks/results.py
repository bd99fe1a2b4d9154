"""A run's figures and the machine that gave them, as the JSON file holds them."""

import os
import platform
import re
import sqlite3
from pathlib import Path

import msgspec

from benchmarks.figures import Figure


class Machine(msgspec.Struct, frozen=True):
    processor: str
    cores: int
    memory_gib: float
    system: str
    python: str
    sqlite: str


class Results(msgspec.Struct, frozen=True):
    machine: Machine
    repeat: int
    quick: bool
    figures: dict[str, list[Figure]]  # by benchmark
    failures: dict[str, str]
    label: str = "Hostler"

    def find(self, name: str) -> Figure | None:
        named = (f for figures in self.figures.values() for f in figures if f.name == name)
        return next(named, None)

    def write(self, path: Path) -> None:
        path.write_bytes(msgspec.json.format(msgspec.json.encode(self)) + b"\n")


def this_machine() -> Machine:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return Machine(
        processor=models[0] if models else platform.machine(),
        cores=len(os.sched_getaffinity(0)),
        memory_gib=round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30, 1),
        system=f"{platform.system()} {platform.release().partition('-')[0]}",
        python=platform.python_version(),
        sqlite=sqlite3.sqlite_version,
    )
