"""What the owner and the admin read when a server is refused."""

import pytest

from hostler.ledger import groups, hosts
from hostler.model.servers import Retry, Spec
from scheduler.refusals import LONGEST_MESSAGE
from tests.support import values
from tests.unit.scheduler import build

NAMES = ("node-1", "node-2")


@pytest.fixture
def placer(site):
    site.add_hosts(*NAMES, vcpus=4, memory_mb=4096, disk_gb=10, cpu_allocation_ratio=2.0)
    return build.placer(site.ledger)


def refusal(site, placer, *args, **fields):
    """The last server's message past its opening, and its detail."""
    fault = site.boot(placer, *args, **fields)[-1].fault
    assert "node-" not in fault.message
    assert len(fault.message) <= LONGEST_MESSAGE
    assert fault.message.startswith("No valid host was found. ")
    return fault.message.removeprefix("No valid host was found. "), fault.detail


def in_zone(zone):
    return Spec(flavor=values.flavor(), image=values.IMAGE, availability_zone=zone)


def test_an_empty_cloud(site):
    assert refusal(site, build.placer(site.ledger))[0] == "The cloud has 0 hosts."


@pytest.mark.parametrize(
    ("size", "need", "most", "cause"),
    [
        ({"vcpus": 5}, "5 vCPUs", "4 vCPUs", "cpu-too-small, need 5000, supply 4000"),
        (
            {"memory_mb": 4097},
            "4097 MiB of memory",
            "4096 MiB",
            "memory-too-small, need 4097, supply 4096",
        ),
        (
            {"root_gb": 11},
            "11264 MiB of disk",
            "10240 MiB",
            "disk-too-small, need 11264, supply 10240",
        ),
    ],
)
def test_hosts_that_are_too_small(site, placer, size, need, most, cause):
    message, detail = refusal(site, placer, size=values.flavor(**size))
    assert message == (
        f"It needs {need}, and each of the 2 hosts left offers at most {most} when empty."
    )
    assert detail.endswith(f"Nearest miss: node-1, {cause} (never).")


@pytest.mark.parametrize(
    ("size", "fit", "need", "free", "code"),
    [
        ({"vcpus": 3}, 4, "3 vCPUs", "2 vCPUs", "cpu-full"),
        ({"memory_mb": 3000}, 2, "3000 MiB of memory", "1096 MiB", "memory-full"),
        ({"root_gb": 6}, 2, "6144 MiB of disk", "4096 MiB", "disk-full"),
    ],
)
def test_hosts_that_are_full(site, placer, size, fit, need, free, code):
    assert all(server.host for server in site.boot(placer, fit, values.flavor(**size)))
    message, detail = refusal(site, placer, size=values.flavor(**size))
    assert message == f"It needs {need}, and the best of the 2 hosts left has {free} free."
    assert f"node-1, {code}, " in detail
    assert detail.endswith("(not now).")


def test_never_is_not_said_while_a_full_host_is_big_enough(site, placer):
    site.add_hosts("node-3", memory_mb=8192)
    site.boot(placer, size=values.flavor(memory_mb=8000))
    detail = refusal(site, placer, size=values.flavor(memory_mb=8000))[1]
    assert detail.endswith("node-3, memory-full, need 8000, supply 192 (not now).")


def test_a_zone(site, placer):
    assert site.boot(placer, spec=in_zone(build.DEFAULT_ZONE))[0].host
    assert refusal(site, placer, spec=in_zone("east"))[0] == (
        "It asks for the zone east, and each of the 2 hosts left is in another."
    )


def test_silent_and_forced_down_hosts(site, ledger, placer):
    ledger.write(lambda tx: hosts.mark_departed(tx, "agent", still_served=["node-1"]))
    ledger.write(lambda tx: hosts.set_forced_down(tx, "node-1", True))
    message, detail = refusal(site, placer)
    assert message == "It needs a host that is up, and each of the 2 hosts left is down."
    assert "node-1, forced-down" in detail


def test_a_disabled_host_after_one_that_is_down(site, ledger, placer):
    ledger.write(lambda tx: hosts.set_forced_down(tx, "node-1", True))
    ledger.write(lambda tx: hosts.set_disabled(tx, "node-2", True))
    message, detail = refusal(site, placer)
    assert message == (
        "It needs an enabled host, and the one host left is disabled. "
        "Other hosts ruled out: down 1."
    )
    assert detail.startswith("Hosts removed, of 2: down 1, disabled 1. Nearest miss: node-2,")


def test_hosts_already_tried(site, placer):
    retry = Retry(failed_hosts=NAMES, named_hosts=(), last_failure="It broke.")
    assert refusal(site, placer, retry=retry)[0] == (
        "Its build has already failed on each of the 2 hosts left. Last attempt: It broke."
    )


def test_long_texts_are_cut_for_the_owner_alone(site, placer):
    failure = f"Start {'x' * 1000} end."
    retry = Retry(failed_hosts=NAMES, named_hosts=(), last_failure=failure)
    message, detail = refusal(site, placer, retry=retry, spec=in_zone("z" * 255))
    assert "is in another. Last attempt: Start x" in message
    assert message.endswith("x end.")
    assert detail.endswith(failure)


def test_anti_affinity(site, ledger, placer):
    group = values.group("anti-affinity", max_server_per_host=2)
    ledger.write(lambda tx: groups.add(tx, group))
    assert refusal(site, placer, 5, group_id=group.id)[0] == (
        "There is room for 4 of 5 servers (5 required). "
        "Its anti-affinity group allows 2 per host, and each of the 2 hosts left has that many."
    )


def test_affinity(site, ledger, placer):
    group = values.group("affinity")
    ledger.write(lambda tx: groups.add(tx, group))
    site.boot(placer, group_id=group.id)
    site.add_hosts("node-3", availability_zone="east")
    assert refusal(site, placer, group_id=group.id, spec=in_zone("east"))[0] == (
        "It must join its affinity group, and the one host left has 0 members. "
        "Other hosts ruled out: availability_zone 2."
    )
