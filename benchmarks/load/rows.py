"""The load client's figures, under the same names for every cloud, so that runs compare."""

from collections.abc import Iterator

from benchmarks.figures import Figure, Target
from benchmarks.load.boots import Burst
from benchmarks.load.cpu import clouds_share

RATE, CPU, LATENCY = "Boots a second", "CPU per boot", "One boot on an idle cloud"
HOSTS = "Hosts"
AS_NOVA_IS = ", on MariaDB and RabbitMQ"


def of_burst(burst: Burst, setting: str = "", failures: Target | None = None) -> Iterator[Figure]:
    """``setting`` follows each name, as AS_NOVA_IS does."""
    ms_each = 1000 / burst.active
    yield Figure(RATE + setting, burst.rate, "")
    yield Figure(f"Boots that failed{setting}", len(burst.faults), "", failures)
    if total := clouds_share(burst.cpu_seconds):
        yield Figure(CPU + setting, total * ms_each, "ms")
    for name, seconds in burst.cpu_seconds.items():
        yield Figure(f"{CPU}{setting}: {name}", seconds * ms_each, "ms")


def of_lone_boots(seconds: float) -> Figure:
    return Figure(LATENCY, 1000 * seconds, "ms")
