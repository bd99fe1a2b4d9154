"""What requirements and ranks mean. test_properties holds both rules against reference rules."""

from collections import Counter

import pytest

from hostler.model.allocations import Amounts
from hostler.model.decisions import Outlook
from hostler.model.hosts import CpuInfo
from hostler.model.needs import Hints
from hostler.model.server_groups import GroupPolicy
from hostler.model.text.expressions import MOST_NODES, Figure, Text, parse_rank, parse_requirements
from scheduler.explain.dry_run import dry_run
from scheduler.fleet.expressions import meets, ranks
from tests.support import values
from tests.unit.scheduler import build

SIZES = {"vcpus": 4, "memory_mb": 8192, "disk_gb": 100}
PLAIN = {"cpu_allocation_ratio": 1.0, "reserved_host_memory_mb": 0}


def host(name="secret-1", **fields):
    inventory = values.inventory(
        **SIZES | PLAIN,
        rack="r1",
        traits=("CUSTOM_SSD",),
        cpu_info=CpuInfo(model="EPYC", features=("avx", "sse")),
    )
    return build.host(name, inventory, **fields)


LABELS = {"Tier": ("secret", "tin"), "speed": ("10",), "filter_tenant_id": ("red",)}
BUSY = host(used=Amounts(1500, 1024, 2048), claims=2, labels=LABELS)
EVERY_ATTRIBUTE = {
    "RUNNING_VMS": 2,
    "MAX_CPU": 400,
    "FREE_CPU": 250,
    "USED_CPU": 150,
    "MAX_MEM": 8192 * 1024,
    "FREE_MEM": 7168 * 1024,
    "USED_MEM": 1024 * 1024,
    "MAX_DISK": 102_400,
    "FREE_DISK": 100_352,
    "USED_DISK": 2048,
    "NAME": "secret-1",
    "HYPERVISOR": "kvm",
    "ARCH": "x86_64",
    "RACK": "r1",
    "KVM_CPU_MODEL": "EPYC",
    "KVM_CPU_FEATURES": "sse",
    "TRAITS": "CUSTOM_SSD",
    "AVAILABILITY_ZONE": build.DEFAULT_ZONE,
}


def holds(text):
    return bool(meets(parse_requirements(text), build.planner([BUSY]).fleet.everyone)[0])


def test_every_attribute_is_read_in_opennebulas_unit():
    assert set(EVERY_ATTRIBUTE) == {*Figure, *Text}
    for name, value in EVERY_ATTRIBUTE.items():
        assert holds(f"{name} = {value}") and not holds(f"{name} != {value}"), name


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        ("RACK = r1 | RACK = r2 & RACK = r3", False),
        ("RACK = r1 | (RACK = r2 & RACK = r3)", True),
        ("!RACK = r2 & RACK = r3", False),
        ("!RACK = r1 | RACK = r1", True),
        ("ABSENT != 1", False),
        ('ABSENT != "x"', False),
        ("ABSENT < 1", False),
        ("!(ABSENT = 1)", True),
        ('hostname = "SECRET-[0-3]"', True),
        ("NAME = secret", False),
        ('"/HOST/HOST_SHARE/FREE_CPU" > 249.5', True),
        ("TIER @> tin", True),
        ("TIER != tin", False),
        ("KVM_CPU_FEATURES @> av", False),
        ("SPEED > 9 & SPEED = 10.0", True),
        ('SPEED = "10.0"', False),
        ("TIER > 0", False),
        ("FILTER_TENANT_ID = *", False),
        ("!" * (MOST_NODES - 1) + "RACK = r2", True),
    ],
)
def test_requirements(text, verdict):
    assert holds(text) is verdict


@pytest.mark.parametrize(
    ("text", "rank"),
    [
        ("1 + 2 * 3 - 8 / 2 / 2", 5),
        ("-(RUNNING_VMS - 5) * speed", 30),
        ("7 / 2 * 2", 7),
        ("-7 / 2", -3),
        ("ABSENT + TIER + NAME + 1", 1),
        ("FREE_CPU / ABSENT + 1", 1),
        ("9" * 400, 2**40),
        ("9" * 400 + " * 0", 0),
    ],
)
def test_ranks(text, rank):
    assert ranks(parse_rank(text), build.planner([BUSY]).fleet.everyone).tolist() == [rank]


@pytest.mark.parametrize(
    ("text", "words", "outlook"),
    [
        ("RACK = r1 & FREE_CPU > 300", "FREE_CPU > 300, and the one host left has 250", "not-now"),
        ("!(MAX_CPU < 800)", "!(MAX_CPU < 800), and the one host left has 400", "never"),
        ("NAME != secret-1", "NAME that meets its requirements", "never"),
        ("TIER = gold", "has another", "never"),
        ("COLOUR = red", "has no such attribute", "never"),
    ],
)
def test_a_refusal_gives_figures_and_nothing_private(text, words, outlook):
    req_spec = build.req_spec(hints=Hints(requirements=text), project_id="red")
    refusal = build.plan(build.planner([BUSY]), req_spec).refusal
    assert words in refusal.message
    assert "secret" not in refusal.message
    assert refusal.cause.outlook is Outlook(outlook)


@pytest.mark.parametrize(
    ("text", "room"), [("FREE_CPU > 200", 2), ("USED_MEM != 1572864", 3), (" ", 4)]
)
def test_each_server_of_a_lease_counts_against_the_next(text, room):
    planner, hints = build.planner([host()]), Hints(requirements=text)
    req_spec = build.req_spec(values.flavor(1, 512, 1), count=9, min_count=1, hints=hints)
    assert dry_run(planner, req_spec, lambda: True).room == room
    assert len(build.plan(planner, req_spec).hosts) == room


def test_a_host_that_joins_is_matched_by_name():
    planner = build.planner([host("a")])
    req_spec = build.req_spec(hints=Hints(requirements="NAME = b*"))
    assert build.plan(planner, req_spec).refusal
    planner.fleet.update([host("b")])
    assert build.plan(planner, req_spec).hosts == ("b",)


def test_a_lead_of_one_outweighs_resources_among_many_ranks():
    hosts = [host(f"h{n}", labels={"priority": (str(n),)}) for n in range(200)]
    hosts.append(host("full", labels={"priority": ("200",)}, used=Amounts(3000, 7000, 90_000)))
    req_spec = build.req_spec(values.flavor(1, 512, 1), count=2, hints=Hints(rank="PRIORITY"))
    assert build.plan(build.planner(hosts), req_spec).hosts == ("full", "h199")


def test_soft_policies_and_failed_builds_outweigh_any_lead():
    hosts = [
        host("low", labels={"priority": ("1",)}),
        host("high", labels={"priority": ("1000000000",)}),
        host("failing", labels={"priority": ("9000000000",)}, failed_builds=1),
    ]
    for policy, members, expected in (
        (GroupPolicy.SOFT_ANTI_AFFINITY, Counter(), ("high", "low", "high")),
        (GroupPolicy.SOFT_AFFINITY, Counter(["low"]), ("low", "low", "low")),
    ):
        wanted = {"group": values.group(policy), "hints": Hints(rank="PRIORITY")}
        req_spec = build.req_spec(values.flavor(1, 512, 1), count=3, **wanted)
        assert build.plan(build.planner(hosts), req_spec, members).hosts == expected
