"""What the owner and the admin read when a server is refused."""

import pytest
from msgspec.json import encode

from hostler.ledger import hosts, server_groups
from hostler.ledger.servers import placements
from hostler.model.servers import Retry, Spec
from scheduler.explain.refusals import LONGEST_MESSAGE, Diagnosis
from scheduler.placement import rounds
from scheduler.placement.planner import Planner
from tests.support import values
from tests.unit.scheduler import build
from tests.unit.scheduler.steps import add_hosts, boot_servers

NAMES = ("node-1", "node-2")


@pytest.fixture
def placer(cloud):
    add_hosts(cloud, *NAMES, vcpus=4, memory_mb=4096, disk_gb=10, cpu_allocation_ratio=2.0)
    return build.placer(cloud.ledger)


def refusal(cloud, placer, *args, **fields):
    """The last server's message past its opening, and its detail."""
    fault = boot_servers(cloud, placer, *args, **fields)[-1].fault
    assert "node-" not in fault.message
    assert len(fault.message) <= LONGEST_MESSAGE
    assert fault.message.startswith("No valid host was found. ")
    return fault.message.removeprefix("No valid host was found. "), fault.detail


def in_zone(zone):
    return Spec(flavor=values.flavor(), image=values.IMAGE, availability_zone=zone)


def test_an_empty_cloud(cloud):
    assert refusal(cloud, build.placer(cloud.ledger))[0] == "The cloud has 0 hosts."


def stored(cloud, server):
    with cloud.ledger.read() as db:
        return placements.explanation_of(db, server)


@pytest.mark.parametrize(
    ("size", "need", "most", "cure", "cause"),
    [
        ({"vcpus": 5}, "5 vCPUs", "4 vCPUs", "4 vCPUs", ("cpu-too-small", 5, 4)),
        ({"vcpus": 5, "cpu_milli": 500}, "5 vCPUs", "4 vCPUs", "4 vCPUs", ("cpu-too-small", 5, 4)),
        (
            {"memory_mb": 4097},
            "4097 MiB of memory",
            "4096 MiB",
            "4096 MiB of memory",
            ("memory-too-small", 4097, 4096),
        ),
        (
            {"root_gb": 11},
            "11264 MiB of disk",
            "10240 MiB",
            "10 GiB of root disk",
            ("disk-too-small", 11264, 10240),
        ),
    ],
)
def test_hosts_that_are_too_small(cloud, placer, size, need, most, cure, cause):
    (server,) = boot_servers(cloud, placer, size=values.flavor(**size))
    assert server.fault.message == (
        f"No valid host was found. It needs {need}, and the nearest of the 2 hosts left offers "
        f"{most} when empty. It would fit with {cure}."
    )
    kept = stored(cloud, server).refusal
    assert (kept.cause.code, kept.cause.need, kept.cause.supply) == cause
    assert kept.outlook == kept.cause.outlook == "never"


@pytest.mark.parametrize(
    ("size", "fit", "need", "free"),
    [
        ({"vcpus": 3}, 4, "3 vCPUs", "2 vCPUs"),
        ({"memory_mb": 3000}, 2, "3000 MiB of memory", "1096 MiB"),
        ({"root_gb": 6}, 2, "6144 MiB of disk", "4096 MiB"),
    ],
)
def test_hosts_that_are_full(cloud, placer, size, fit, need, free):
    assert all(server.host for server in boot_servers(cloud, placer, fit, values.flavor(**size)))
    (server,) = boot_servers(cloud, placer, size=values.flavor(**size))
    assert (
        f"needs {need}, and the nearest of the 2 hosts left has {free} free."
        in server.fault.message
    )
    assert f"For {need}: node-1 has {free} free; node-2 has {free} free." in server.fault.detail
    assert stored(cloud, server).refusal.outlook == "not-now"


def test_never_is_not_said_while_a_full_host_is_big_enough(cloud, placer):
    add_hosts(cloud, "node-3", memory_mb=8192)
    boot_servers(cloud, placer, size=values.flavor(memory_mb=8000))
    kept = stored(cloud, *boot_servers(cloud, placer, size=values.flavor(memory_mb=8000))).refusal
    assert (kept.outlook, kept.cause.code, kept.cause.supply) == ("not-now", "memory-full", 192)
    assert [miss.host for miss in kept.misses] == ["node-3", "node-1", "node-2"]


def test_a_miss_lists_every_unmet_need(cloud, ledger, placer):
    ledger.write(lambda tx: hosts.set_disabled(tx, "node-1", True))
    kept = stored(cloud, *boot_servers(cloud, placer, size=values.flavor(9, 9000))).refusal
    assert {miss.host: list(miss.unmet) for miss in kept.misses} == {
        "node-2": ["cpu", "memory"],
        "node-1": ["disabled", "cpu", "memory"],
    }
    assert kept.removed == {"disabled": 1, "cpu": 1}
    assert kept.suggestion is None  # no single change is enough


def test_a_refusal_does_not_grow_with_the_fleet(cloud, placer):
    add_hosts(cloud, *(f"node-{n}" for n in range(3, 300)))
    refused = boot_servers(cloud, placer, 40, values.flavor(99))
    (kept,) = {encode(stored(cloud, server)) for server in refused}
    assert len(kept) < 2000


def test_changes_are_tried_while_no_lock_is_held(cloud, ledger, placer, monkeypatch):
    would_fit, trials = Planner.would_fit, []

    def try_beside_a_writer(*arguments):
        trials.append(ledger.write(lambda tx: tx.revision))  # under the lock, this never returns
        return would_fit(*arguments)

    monkeypatch.setattr(Planner, "would_fit", try_beside_a_writer)
    assert refusal(cloud, placer, size=values.flavor(5))[0].endswith("It would fit with 4 vCPUs.")
    assert trials


def test_room_that_comes_between_the_two_rounds_is_used(cloud, placer, monkeypatch):
    def diagnose_as_a_host_joins(*_, **__):
        add_hosts(cloud, "node-3")
        return Diagnosis()

    monkeypatch.setattr(rounds, "diagnose", diagnose_as_a_host_joins)
    assert boot_servers(cloud, placer, size=values.flavor(5))[0].host == "node-3"


def test_a_placed_server_keeps_the_ranking(cloud, placer):
    boot_servers(cloud, placer, size=values.flavor(2, 1024, 5))
    winner, runner_up = stored(cloud, *boot_servers(cloud, placer)).ranking
    assert (winner.host, runner_up.host) == ("node-2", "node-1")
    assert winner.scores == {"build_failure": 0, "cpu": 1, "disk": 1, "ram": 1}
    assert runner_up.scores == {"build_failure": 0, "cpu": 0.75, "disk": 0.5, "ram": 0.75}


def test_a_zone(cloud, placer):
    assert boot_servers(cloud, placer, spec=in_zone(build.DEFAULT_ZONE))[0].host
    assert refusal(cloud, placer, spec=in_zone("east"))[0] == (
        "It needs the zone east, and the nearest of the 2 hosts left is in another. "
        "It would fit in another zone."
    )


def test_silent_and_forced_down_hosts(cloud, ledger, placer):
    ledger.write(lambda tx: hosts.mark_unheard(tx, ["agent"], but=["node-1"]))
    ledger.write(lambda tx: hosts.set_forced_down(tx, "node-1", True))
    (server,) = boot_servers(cloud, placer)
    assert server.fault.message.endswith("is up, and the nearest of the 2 hosts left is down.")
    kept = stored(cloud, server).refusal
    assert [miss.unmet["down"][0].code for miss in kept.misses] == ["forced-down", "down"]
    assert kept.outlook == "not-now"


def test_a_disabled_host_after_one_that_is_down(cloud, ledger, placer):
    ledger.write(lambda tx: hosts.set_forced_down(tx, "node-1", True))
    ledger.write(lambda tx: hosts.set_disabled(tx, "node-2", True))
    assert refusal(cloud, placer) == (
        "It needs an enabled host, and the one host left is disabled. "
        "Other hosts ruled out: down 1.",
        "Hosts removed, of 2: down 1, disabled 1. For an enabled host: node-2 is disabled. "
        "For a host that is up: node-1 is down.",
    )


def test_hosts_already_tried(cloud, placer):
    retry = Retry(failed_hosts=NAMES, named_hosts=(), last_failure="It broke.")
    assert refusal(cloud, placer, retry=retry)[0] == (
        "It needs a host that it has not tried, and the nearest of the 2 hosts left has turned it "
        "away. Last attempt: It broke."
    )


def test_long_texts_are_cut_for_the_owner_alone(cloud, placer):
    failure = f"Start {'x' * 1000} end."
    retry = Retry(failed_hosts=NAMES, named_hosts=(), last_failure=failure)
    message, detail = refusal(cloud, placer, retry=retry, spec=in_zone("z" * 255))
    assert "is in another. Last attempt: Start x" in message
    assert message.endswith("x end.")
    assert detail.endswith(failure)


def test_anti_affinity(cloud, ledger, placer):
    group = values.group("anti-affinity", max_server_per_host=2)
    ledger.write(lambda tx: server_groups.add(tx, group))
    refused = boot_servers(cloud, placer, 5, group_id=group.id)[0]
    assert refused.fault.message == (
        "No valid host was found. There is room for 4 of 5 servers (5 required). It needs room in "
        "its anti-affinity group, which allows 2 per host, and the nearest of the 2 hosts left "
        "has 2. It would fit with a count of 4."
    )
    assert stored(cloud, refused).refusal.outlook == "never"


def test_affinity(cloud, ledger, placer):
    group = values.group("affinity")
    ledger.write(lambda tx: server_groups.add(tx, group))
    boot_servers(cloud, placer, group_id=group.id)
    add_hosts(cloud, "node-3", availability_zone="east")
    assert refusal(cloud, placer, group_id=group.id, spec=in_zone("east"))[0] == (
        "It needs the host of its affinity group, and the one host left has 0 members. "
        "It would fit in another zone. Other hosts ruled out: availability_zone 2."
    )


def test_never_is_not_said_of_a_server_that_its_create_could_do_without(cloud, placer):
    *placed, spare = boot_servers(cloud, placer, 3, values.flavor(memory_mb=3000), min_count=1)
    assert all(server.host for server in placed)
    assert stored(cloud, spare).refusal.outlook == "not-now"
