import re
from pathlib import Path

import pytest

from hostler.conf import defaults
from hostler.conf.fleet import parse_fleet, read_fleet
from hostler.model.errors import ConfigError

SIZES = "vcpus = 8\nmemory_mb = 4096\ndisk_gb = 10\n"


def parse(text, **default):
    return parse_fleet(text, Path("fleet.ini"), defaults(DEFAULT=default))


def test_sections_override_the_agents_defaults():
    hosts = parse(
        f"[hosts.a]\n{SIZES}[hosts.B]\n{SIZES}count = 2\nbuild_seconds = 0.5\n"
        "ram_allocation_ratio = 2\navailability_zone = west",
        ram_allocation_ratio=1.5,
    )
    assert [
        (h.name, h.build_seconds, h.inventory.capacity.memory_mb, h.inventory.availability_zone)
        for h in hosts
    ] == [("a-1", 0, 5376, None), ("B-1", 0.5, 7168, "west"), ("B-2", 0.5, 7168, "west")]
    assert hosts[0].inventory.cpu_allocation_ratio == 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# nothing", "declares no hosts"),
        (f"[rack]\n{SIZES}", "only [hosts.NAME] sections"),
        (f"[hosts.../x]\n{SIZES}", "a host's name must be"),
        (f"[hosts.]\n{SIZES}", "a host's name must be"),
        ("[hosts.a]\nvcpus = 1", "line 1: [hosts.a]: memory_mb is required"),
        (
            f"[hosts.a]\n{SIZES}cuont = 2",
            "line 5: [hosts.a] cuont: no such option; did you mean count",
        ),
        (f"[hosts.a]\n{SIZES}cell = X", "cell: is not supported"),
        (f"[hosts.a]\n{SIZES}vcpus = 9", "is already set on line 2"),
        (f"[hosts.a]\n{SIZES}count = 0", "count: must be a whole number from 1"),
        (f"[hosts.a]\n{SIZES}cpu_allocation_ratio = 1,5", "must be a number"),
        (f"[hosts.a]\n{SIZES}reserved_host_cpus = 9", "more than the host's 8 vCPUs"),
        (f"[hosts.a]\n{SIZES}[hosts.A]\n{SIZES}", "the host A-1 is already declared on line 1"),
        (f"[hosts.a]\n{SIZES}[hosts.b]\n{SIZES}count = 200000", "limit of 200000 hosts"),
    ],
)
def test_a_mistake_is_named(text, message):
    with pytest.raises(ConfigError, match=rf"fleet\.ini.*{re.escape(message)}"):
        parse(text)


def test_examples_load():
    folder = Path(__file__).parents[4] / "etc/fleets"
    counts = {path.name: len(read_fleet(path, defaults())) for path in folder.iterdir()}
    assert counts == {"rack.ini": 50, "two-zones.ini": 22}
