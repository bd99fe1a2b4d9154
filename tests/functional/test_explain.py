"""Explanations, in the fault, in the scheduler's log and from `hostler explain`."""

import json

import pytest

from tests.functional.steps.explain import explain
from tests.support.aggregate import Aggregate
from tests.support.samples.capabilities import PAGE_1G, PAGE_2M, capabilities_xml
from tests.support.sizes import shape
from tests.support.user import statuses
from tests.support.waiting import until

# The flavor of an operator who had to read a scheduler's source to learn why no host took it.
SPECS = {
    "aggregate_instance_extra_specs:cloud_metadata": "true",
    "aggregate_instance_extra_specs:cpu_allocation_ratio": "1.0",
    "hw:cpu_max_sockets": "1",
    "hw:cpu_policy": "dedicated",
    "hw:cpu_sockets": "1",
    "hw:cpu_thread_policy": "require",
    "hw:emulator_threads_policy": "isolate",
    "hw:mem_page_size": "2MB",
    "hw:numa_nodes": "1",
    "hw:pmu": "False",
}
LABELS = {"cloud_metadata": "true", "cpu_allocation_ratio": "1.0"}


def _hosts(dedicated="0-47", **hardware):
    """Two hosts, which fit that flavor unless something is changed. Cell 0 has 0-11 and 24-35."""
    fitting = {"cores": 12, "threads": 2, "memory_mb": 96 * 1024, "pages": {PAGE_2M: 10240}}
    xml = capabilities_xml(cells=2, **(fitting | hardware))
    return pytest.mark.hosts(nfv=shape(capabilities=xml, cpu_dedicated_set=dedicated, count=2))


def _prepare(cloud, labels=LABELS):
    aggregate = Aggregate(cloud, **labels)
    for host in cloud.fleet():
        aggregate.add(host)
    return cloud.flavor("8c/16G", SPECS)


def _assert_refused(cloud, flavor, code, outlook, *phrases):
    """The owner, the log and the command all give this cause. Returns the suggestion."""
    path = f"/servers/{cloud.member.boot(flavorRef=flavor).id}"
    server = cloud.member.compute("GET", path)["server"]
    message = server["fault"]["message"]
    assert message.startswith("No valid host was found. ")
    assert [phrase for phrase in phrases if phrase not in message] == [], message

    (action,) = cloud.member.compute("GET", f"{path}/os-instance-actions")["instanceActions"]
    request_id = action["request_id"]
    history = cloud.member.compute("GET", f"{path}/os-instance-actions/{request_id}")
    assert [host for host in cloud.fleet() if host in json.dumps([server, history])] == []

    def logged():
        return [line for line in cloud.plane.log("scheduler").splitlines() if request_id in line]

    (line,) = until(logged, "the scheduler's log line")
    assert " INFO " in line
    assert message in line

    refusal = cloud.explanation(server["id"])["refusal"]
    assert (refusal["code"], refusal["outlook"]) == (code, outlook)
    output = explain(cloud, server["id"])
    (need,) = cloud.unmet(server["id"])[cloud.host("nfv")]
    assert message in output
    assert f"It needs {need['wants']}, and the host {need['has']}." in output
    assert cloud.host("nfv") in output
    assert ("can never fit" in output) == (outlook == "never")
    return refusal["suggestion"]["setting"], refusal["suggestion"]["value"]


@pytest.mark.databases("sqlite")
@_hosts(pages={PAGE_1G: 64})
def test_hosts_with_other_page_sizes_are_explained(cloud):
    phrases = "8192 pages of 2 MiB", "4 KiB", "1 GiB", "would fit with hw:mem_page_size=1GB"
    key, value = _assert_refused(cloud, _prepare(cloud), "numa-no-page-pool", "never", *phrases)
    assert (key, value) == ("hw:mem_page_size", "1GB")
    advised = cloud.flavor("8c/16G", SPECS | {key: value})
    assert cloud.member.boot(flavorRef=advised).status == "ACTIVE"


@pytest.mark.databases("pg")
@_hosts()
def test_too_few_free_pages_are_explained(cloud):
    flavor = _prepare(cloud)
    cloud.member.race(4, flavorRef=flavor)
    assert statuses(cloud.all_settled()) == {"ACTIVE": 4}
    suggestion = _assert_refused(
        cloud, flavor, "numa-too-few-pages", "not-now", "8192 pages of 2 MiB", "2048"
    )
    assert suggestion == ("hw:mem_page_size", "small")


@pytest.mark.databases("maria")
@_hosts(cores=24, threads=1)
def test_hosts_without_smt_are_explained(cloud):
    suggestion = _assert_refused(cloud, _prepare(cloud), "numa-no-smt", "never", "SMT")
    assert suggestion == ("hw:cpu_thread_policy", "prefer")


@pytest.mark.databases("pg")
@_hosts(dedicated="0-3,24-27,12-15,36-39")
def test_no_cpu_for_the_emulator_is_explained(cloud):
    suggestion = _assert_refused(
        cloud, _prepare(cloud), "numa-no-emulator-cpu", "never", "emulator"
    )
    assert suggestion == ("hw:emulator_threads_policy", "share")


@pytest.mark.databases("maria")
@_hosts()
def test_a_missing_aggregate_key_is_explained(cloud):
    flavor = _prepare(cloud, {"cpu_allocation_ratio": "1.0"})
    suggestion = _assert_refused(cloud, flavor, "label-missing", "never", "key cloud_metadata")
    assert suggestion == ("aggregate_instance_extra_specs:cloud_metadata", None)


@pytest.mark.databases("sqlite")
@_hosts()
def test_a_fitting_host_boots_it_with_nine_cpus_of_one_cell(cloud):
    server = cloud.member.boot(flavorRef=_prepare(cloud))
    assert server.status == "ACTIVE"
    (node,) = cloud.admin.compute("GET", f"/servers/{server.id}/topology")["nodes"]
    pins, first = node["cpu_pinning"], 12 * node["host_node"]
    assert (len(pins), node["memory_mb"]) == (8, 16384)

    fit = cloud.hypervisor(server.host).fits()[server.id]
    (emulator,) = fit.emulator_cpus
    assert sorted(fit.held_cpus) == sorted({*pins.values(), emulator})
    assert len(fit.held_cpus) == 9
    assert all(first <= cpu % 24 < first + 12 for cpu in fit.held_cpus)
    assert len({cpu % 24 for cpu in pins.values()}) == 4  # whole cores

    output = explain(cloud, server.id)
    pairs = " ".join(f"{vcpu}:{cpu}" for vcpu, cpu in pins.items())
    assert f"8,192 x 2 MiB {pairs} Host CPUs of the emulator: {emulator}" in output


@pytest.mark.databases("pg")
@pytest.mark.hosts(a="4c/8G", b="16c/32G", c="8c/16G", d="2c/4G")
def test_a_placement_is_explained_by_name_even_after_a_delete(cloud):
    name = f"{cloud.name_prefix} [b].1"
    cloud.member.remove(cloud.member.boot(name=name).id)
    decision = json.loads(cloud.command("explain", name, "--json").stdout)
    assert (decision["outcome"], decision["server"]["status"]) == ("placed", "DELETED")
    assert [each["host"] for each in decision["ranking"]] == [cloud.host(label) for label in "bca"]
    ram = [each["scores"]["ram"] for each in decision["ranking"]]
    assert [score / ram[0] for score in ram] == pytest.approx([1, 0.5, 0.25], rel=0.01)


@pytest.mark.databases("sqlite")
@pytest.mark.hosts(a="1c/1G")
def test_a_member_sees_no_host_and_gets_no_dry_run(cloud):
    server = cloud.member.boot()
    own = cloud.command("explain", server.id, account="hostler-demo")
    assert (own.returncode, "was placed" in own.stdout, server.host in own.stdout) == (
        0,
        True,
        False,
    )

    result = cloud.command("explain", "--flavor", "m1.tiny", account="hostler-demo")
    assert (result.returncode, result.stdout) == (2, "")
    (line,) = result.stderr.splitlines()
    assert line.endswith("hostler:explain to be performed. (HTTP 403)")
