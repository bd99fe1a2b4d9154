"""A month's usage for a replayed trace, after a purge, against a sum over the trace itself."""

from collections import Counter, defaultdict
from random import Random
from typing import NamedTuple

import pytest

from hostler.ledger import schema
from tests.functional.steps import usage
from tests.functional.steps.moves import LIVE
from tests.functional.steps.usage import DAY, FEBRUARY, HOUR, JANUARY, MARCH

NOVA_NAMES = {
    "instances": "total_hours",
    "vcpus": "total_vcpus_usage",
    "memory_mb": "total_memory_mb_usage",
    "disk_gb": "total_local_gb_usage",
}


class Life(NamedTuple):
    project: int
    sizes: list[tuple[float, int, int]]  # from when it has how many vCPUs and MiB
    ends_at: float | None
    migrates_at: float | None = None


def generated(seed, count):
    random, trace = Random(seed), []
    for _ in range(count):
        at = JANUARY + random.randrange(-10 * DAY, 40 * DAY)
        length = random.choice([60, HOUR, DAY, 20 * DAY]) * random.randint(1, 3)
        sizes = [(at, random.choice([1, 2]), random.choice([512, 1024]))]
        if random.random() < 0.3:
            sizes.append((at + length / 2, 4, 2048))
        ends_at = at + length if random.random() < 0.85 else None
        migrates_at = at + length / 4 if random.random() < 0.3 else None
        trace.append(Life(random.randrange(3), sizes, ends_at, migrates_at))
    return trace


def summed(trace, start, end):
    """It shares no code with the product. Each flavor has 1 GiB of disk."""
    sums = defaultdict(Counter)
    for life in trace:
        untils = [at for at, *_ in life.sizes[1:]] + [life.ends_at or end]
        for (since, vcpus, memory_mb), until in zip(life.sizes, untils, strict=True):
            if (t := (min(until, end) - max(since, start)) / 3600) > 0:
                sums[life.project].update(
                    instances=t, vcpus=vcpus * t, memory_mb=memory_mb * t, disk_gb=t
                )
    return sums


def replay(cloud, users, trace):
    steps, ids = defaultdict(list), {}
    for number, life in enumerate(trace):
        for turn, (at, vcpus, memory_mb) in enumerate(life.sizes):
            steps[at, bool(turn)].append((number, f"{vcpus}c/{memory_mb}M"))
        for at, step in ((life.migrates_at, "migrate"), (life.ends_at, "delete")):
            if at:
                steps[at, True].append((number, step))
    for (at, exists), some in sorted(steps.items()):
        usage.jump(cloud, at)
        for number, step in some:
            user = users[trace[number].project]
            if not exists:
                ids[number] = user.create(step)
            elif step == "delete":
                user.delete(ids[number])
            elif step == "migrate":
                cloud.admin.act(ids[number], "os-migrateLive", LIVE)
            else:
                user.act(ids[number], "resize", {"flavorRef": cloud.plane.flavor(step)})
                cloud.settle()
                user.act(ids[number], "confirmResize")
        cloud.settle()


def paged_sums(admin, start, end, **query):
    sums = defaultdict(Counter)
    for page in usage.pages(admin, start, end, **query):
        for project in page:
            sums[project["tenant_id"]].update({k: project[v] for k, v in NOVA_NAMES.items()})
    return sums


@pytest.mark.parametrize("seed", [1, 2])
def test_a_months_usage_is_the_sum_over_the_trace(make_cloud, seed):
    hosts = {"a": "200c/200G", "b": "200c/200G"}
    cloud = make_cloud(hosts=hosts, now=JANUARY - 11 * DAY, **usage.PATIENT)
    users, trace = [cloud.new_user() for _ in range(3)], generated(seed, 30)
    replay(cloud, users, trace)
    usage.jump(cloud, cloud.now + 100 * DAY)
    usage.purge(cloud)
    assert cloud.read(lambda db: db.count(schema.servers)) == sum(not x.ends_at for x in trace)

    def expected(start, end):
        sums = summed(trace, start, end).items()
        return {users[n].project_id: pytest.approx(dict(each), rel=1e-12) for n, each in sums}

    assert usage.hours(cloud.admin, "2030-01") == expected(JANUARY, FEBRUARY)
    assert usage.hours(cloud.admin, "2030-02") == expected(FEBRUARY, MARCH)
    for start, end in ((JANUARY, FEBRUARY), (JANUARY - 3.3 * DAY, FEBRUARY + 5000)):
        assert paged_sums(cloud.admin, start, end, limit=7) == expected(start, end)
