"""Who on this machine used its processors during a block of code."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from benchmarks.figures import CannotMeasure

CLIENT, OTHERS = "load client", "other work"
TICK = 1 / os.sysconf("SC_CLK_TCK")


@contextmanager
def cpu_used(pids: Mapping[str, int]) -> Iterator[dict[str, float]]:
    """Yields a dict that is filled at the end, with seconds by name, CLIENT and OTHERS.

    A process counts with its descendants, and `conductor-2` counts as `conductor`.
    """
    used: dict[str, float] = {}
    before, busy, own = _seconds_by_name(pids), _machine_seconds(), time.process_time()
    yield used
    own, busy = time.process_time() - own, _machine_seconds() - busy
    used |= {name: seconds - before[name] for name, seconds in _seconds_by_name(pids).items()}
    used[CLIENT] = own
    used[OTHERS] = max(0.0, busy - sum(used.values()))


def clouds_share(used: Mapping[str, float]) -> float:
    return sum(seconds for name, seconds in used.items() if name not in (CLIENT, OTHERS))


def peak_mb(pid: int) -> float:
    """The most memory that the process has had."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def _seconds_by_name(pids: Mapping[str, int]) -> dict[str, float]:
    ticks, children = {}, defaultdict(list)
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # it has just ended
            _, parent, *rest = (path / "stat").read_bytes().rpartition(b")")[2].split()
            ticks[int(path.name)] = sum(map(int, rest[9:13]))  # utime, stime, cutime, cstime
            children[int(parent)].append(int(path.name))

    def family(pid: int) -> int:
        return ticks[pid] + sum(family(each) for each in children[pid] if each not in pids.values())

    seconds: dict[str, float] = defaultdict(float)
    for name, pid in pids.items():
        if pid not in ticks:
            raise CannotMeasure(f"{name} is no longer running as process {pid}")
        seconds[re.sub(r"-\d+$", "", name)] += family(pid) * TICK
    return seconds


def _machine_seconds() -> float:
    """What a hypervisor withheld counts as busy, since it spoils a run as other work does."""
    user, nice, system, _, _, irq, softirq, steal = Path("/proc/stat").read_text().split()[1:9]
    return sum(map(int, (user, nice, system, irq, softirq, steal))) * TICK
