"""`hostler audit` and `hostler fleet`, as a user runs them."""

import json
import uuid

import pytest

pytestmark = [pytest.mark.backends("sqlite-redis"), pytest.mark.hosts(a="4c/8G")]


def test_the_audits_exit_status_and_json(cloud):
    clean = cloud.run_hostler("audit")
    assert (clean.returncode, clean.stderr) == (0, "")
    assert clean.stdout.startswith("The audit is clean.")

    stranger, hypervisor = str(uuid.uuid4()), cloud.hypervisor(cloud.host("a"))
    hypervisor.plant(stranger)
    cloud.await_violations("guest-unknown")
    broken = cloud.run_hostler("audit", "--json")
    report = json.loads(broken.stdout)
    assert (broken.returncode, report["clean"]) == (1, False)
    (found,) = report["violations"]
    assert stranger in found.pop("message")
    assert found == {
        "code": "guest-unknown",
        "invariant": "no-overcommit",
        "servers": [stranger],
        "hosts": [hypervisor.host],
        "group": None,
        "project": None,
        "lease": None,
    }
    hypervisor.remove(stranger)
    cloud.await_violations()


def test_the_fleet_shows_claims_against_capacity(cloud):
    host = cloud.member.boot("1c/1G").host
    cloud.update_service(host, status="disabled", disabled_reason="[red]fans", forced_down=True)
    shown = json.loads(cloud.run_hostler("fleet", "--json").stdout)
    hosts = shown["hosts"]
    assert shown["headroom"]["hosts"]["could_lose_any"] is False  # its zone has no other host
    assert shown["headroom"]["hosts"]["checked"] == len(hosts)
    assert {
        "name": host,
        "availability_zone": cloud.zone,
        "state": "forced-down",
        "disabled": True,
        "disabled_reason": "[red]fans",
        "agent_version": "2.0",
        "claims": 1,
        "stranded": 1,
        "claimed": {"vcpus": 1, "memory_mb": 1024, "disk_mb": 1024},
        "capacity": {"vcpus": 4, "memory_mb": 8192, "disk_mb": 1024000},
    } in hosts
    lines = cloud.run_hostler("fleet").stdout.splitlines()
    assert any(each.startswith("Could lose any one host: no, ") for each in lines)
    (line,) = [each for each in lines if each.startswith(host)]
    assert {"1/4", "1/8", "1/1000"} < set(line.split())
    assert line.endswith("forced-down, 1 server stranded, disabled: [red]fans")
    cloud.update_service(host, forced_down=False)


@pytest.mark.parametrize("command", ["audit", "fleet"])
def test_only_an_admin_may_ask(cloud, command):
    result = cloud.run_hostler(command, account="hostler-demo")
    assert (result.returncode, result.stdout) == (2, "")
    (line,) = result.stderr.splitlines()
    assert f"hostler:{command}" in line
    assert "403" in line
