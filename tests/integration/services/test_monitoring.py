"""Health, metrics, logs and SIGHUP, as an operator meets them."""

import os
import re
import signal
from contextlib import contextmanager

import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families

from hostler.model.errors import HostlerError
from tests.support.waiting import until

pytestmark = pytest.mark.backends("sqlite-redis")


def address(plane, name):
    return re.findall(r"Metrics are at (\S+)/metrics", plane.log(name))[-1]


def scrape(plane, prefix):
    """The samples of every process of a kind."""
    return [
        sample
        for name in plane.pids(prefix)
        for family in text_string_to_metric_families(
            requests.get(f"{address(plane, name)}/metrics").text
        )
        for sample in family.samples
    ]


def total(samples, name, **labels):
    return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


@pytest.mark.hosts(a="2c/4G")
def test_every_process_is_healthy_on_a_port_of_its_own(cloud):
    plane = cloud.plane
    addresses = {address(plane, name) for name in plane.pids(("sched", "cond", "compute"))}
    assert len(addresses) == 7
    for url in (*addresses, plane.local.url):
        until(lambda url=url: requests.get(f"{url}/healthcheck").ok, url)
        assert requests.get(f"{url}/healthcheck").json() == {"healthy": True, "failing": []}
    assert requests.get(f"{plane.local.url}/metrics").status_code == 404


@pytest.mark.backends("sqlite-redis", "postgresql-rabbitmq", "mariadb-redis")
@pytest.mark.hosts(big="8c/16G", small="4c/8G")
def test_metrics_follow_what_happened(cloud):
    plane, kinds = cloud.plane, ("sched", "cond", "compute")
    before = scrape(plane, kinds)
    cloud.hypervisor(cloud.host("big")).fail_builds()
    assert cloud.member.boot("1c/1G").host == cloud.host("small")
    assert cloud.member.boot("1c/64G").status == "ERROR"

    def growth():
        after = scrape(plane, kinds)
        return [
            total(after, name, **labels) - total(before, name, **labels)
            for name, labels in [
                ("hostler_scheduler_decisions_total", {"result": "placed"}),
                ("hostler_scheduler_decisions_total", {"result": "refused"}),
                ("hostler_scheduler_refusals_total", {"outlook": "never"}),
                ("hostler_conductor_reschedules_total", {"cause": "build-failed"}),
                ("hostler_conductor_build_seconds_count", {}),
                ("hostler_agent_commands_total", {"verb": "build", "result": "failed"}),
                ("hostler_api_requests_total", {"method": "POST", "status": "202"}),
            ]
        ]

    until(lambda: growth() == [2, 1, 1, 1, 1, 1, 2], growth)
    now, own = scrape(plane, "conductor-1"), {"zone": cloud.zone, "state": "up"}
    assert total(now, "hostler_hosts", **own) == 2
    assert total(now, "hostler_claimed", resource="memory_bytes", **own) == 2**30
    assert total(now, "hostler_capacity", resource="vcpus", **own) == sum(
        host["capacity"]["vcpus"] for host in cloud.fleet().values()
    )

    cloud.hypervisor(cloud.host("small")).hold_builds()
    with cloud.only(cloud.host("small")):
        cloud.member.create("1c/1G")
        until(
            lambda: total(scrape(plane, "conductor-1"), "hostler_tasks", task="spawning"), "a task"
        )
    assert total(scrape(plane, "conductor-1"), "hostler_oldest_task_seconds", task="spawning") > 0


@pytest.mark.hosts(a="2c/4G")
def test_one_request_id_runs_through_the_three_logs(cloud):
    server = cloud.member.boot("1c/1G")
    actions = cloud.admin.compute("GET", f"/servers/{server.id}/os-instance-actions")
    mark = f"[{actions['instanceActions'][0]['request_id']}]"
    for service, line in {
        "conductor": f"{mark} POST /compute/v2.1/servers: 202",
        "scheduler": f"{mark} Placed server {server.id} on {server.host}",
        "compute-agent": f"{mark} build {server.id}",
    }.items():
        until(lambda service=service, line=line: line in cloud.plane.log(service), line)


@pytest.mark.hosts(a="2c/4G")
def test_users_text_starts_no_line_in_any_log(cloud):
    text = "a<'\"../\nforged\r\x1b[2J\u2028forged\x9b2J"
    requests.post(f"{cloud.plane.local.url}/compute/v2.1/{requests.utils.quote(text, safe='')}")
    with reloaded(cloud.plane, "", "[DEFAULT]\ndebug = true"):
        server = cloud.member.boot("1c/1G")
        cloud.member.compute("POST", f"/servers/{server.id}/metadata", {"metadata": {"a": text}})
        with pytest.raises(HostlerError):
            cloud.member.create(name=text)
        cloud.member.boot("1c/64G", name=f"{cloud.name_prefix}<'\"../", metadata={"a": text})
    log = cloud.plane.log("")
    assert "%0Aforged%0D%1B%5B2J%E2%80%A8forged" in log
    # JSON's quoting leaves the last two control characters to the log's formatter.
    assert r"\nforged\r\u001b[2J\u2028forged\x9b2J" in log
    assert all(line.isprintable() and not line.startswith("forged") for line in log.split("\n"))


@pytest.mark.hosts(big="8c/16G", small="4c/8G")
def test_sighup_reloads_weights_and_keeps_them_over_a_bad_file(cloud):
    plane = cloud.plane
    pids = plane.pids("scheduler")
    assert cloud.member.boot("1c/1G").host == cloud.host("big")
    packing = "[filter_scheduler]\nram_weight_multiplier = -1000\nhost_subset_size = 9"
    with reloaded(plane, "scheduler", packing):
        assert (
            "Reloaded [filter_scheduler] ram_weight_multiplier. These changes need a restart: "
            "[filter_scheduler] host_subset_size."
        ) in plane.log("scheduler-1")
        assert cloud.member.boot("1c/1G").host == cloud.host("small")
        with reloaded(plane, "scheduler", "cpu_wieght_multiplier = 1"):
            assert "did you mean cpu_weight_multiplier?" in plane.log("scheduler-1")
            assert cloud.member.boot("1c/1G").host == cloud.host("small")
    assert cloud.member.boot("1c/1G").host == cloud.host("big")
    assert plane.pids("scheduler") == pids


@contextmanager
def reloaded(plane, prefix, text):
    pids = {name: pid for name, pid in plane.pids(prefix).items() if "broker" not in name}
    originals = {name: plane.local.state.config_file(name).read_text() for name in pids}

    def hang_up(addition):
        def reloads():
            return {
                name: len(re.findall("Reloaded|Not reloaded", plane.log(name))) for name in pids
            }

        expected = {name: count + 1 for name, count in reloads().items()}
        for name, pid in pids.items():
            plane.local.state.config_file(name).write_text(f"{originals[name]}\n{addition}")
            os.kill(pid, signal.SIGHUP)
        until(lambda: reloads() == expected, reloads)

    hang_up(text)
    try:
        yield
    finally:
        hang_up("")
