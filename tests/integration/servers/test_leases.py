"""Leases that run now, wait in line or are reserved ahead."""

import json
from collections import Counter

import pytest

from hostler import templates
from hostler.cli.lease import submission
from tests.support.sizes import shape
from tests.support.user import per_host, statuses
from tests.support.waiting import at_once, until

WORKER = r"""CPU=0.4
MEMORY=1024
NAME=WorkingNODE
DISK=[ DRIVER=qcow2, IMAGE_ID=7, TARGET=sda ]
NIC=[ NETWORK_ID=3 ]
FEATURES=[ ACPI=yes ]
OS=[ ARCH=x86_64, BOOT=hd, ROOT=sda ]
RAW=[ DATA="<devices><serial type=\"pty\">
</serial></devices>", TYPE=kvm ]
TEMPLATE_ID=6
HAIZEA=[ DURATION=unlimited, PREEMPTIBLE=no, START={start} ]
"""
NODE = "4c/7987M"


def _nodes(ram_ratio):
    return pytest.mark.hosts(node=shape(NODE, count=4, ram_allocation_ratio=ram_ratio))


def _submit(cloud, users, start):
    """Each user's 20 workers, all at once, as `hostler lease submit` sends them but for the zone.

    Returns the leases that were accepted, and the reasons for the rest.
    """
    template = templates.parse(WORKER.format(start=start).encode())
    ours = {"name": cloud.name_prefix, "availability_zone": cloud.zone}
    requests = {
        user: submission.prepare(user.client, template, "cirros", "worker")[0] for user in users
    }
    answers = at_once(
        lambda user: submission.submit(user.client, requests[user] | ours), users * 20
    )
    return [lease for lease, _ in answers if lease], [reason for _, reason in answers if reason]


def _await_servers(cloud, **counts):
    until(lambda: statuses(cloud.servers()) == counts, lambda: (counts, statuses(cloud.servers())))
    return cloud.servers()


def _states(leases):
    return Counter(lease["state"] for lease in leases)


@pytest.mark.backends("mariadb-redis")
@_nodes(ram_ratio=1.5)
def test_two_projects_forty_workers_run_ten_to_a_host(cloud):
    leases, reasons = _submit(cloud, [cloud.new_user(), cloud.new_user()], "now")
    assert (_states(leases), reasons) == ({"running": 40}, [])
    assert per_host(_await_servers(cloud, ACTIVE=40)) == dict.fromkeys(cloud.fleet(), 10)
    assert [host["claimed"]["vcpus"] for host in cloud.fleet().values()] == [4] * 4


@pytest.mark.backends("postgresql-rabbitmq")
@_nodes(ram_ratio=1.0)
@pytest.mark.parametrize(("start", "waiting"), [("now", 0), ("best_effort", 12)])
def test_twelve_workers_lack_memory_and_are_refused_or_wait(cloud, start, waiting):
    users = [cloud.new_user(), cloud.new_user()]
    _, reasons = _submit(cloud, users, start)
    assert ["memory" in reason for reason in reasons] == [True] * (12 - waiting)
    servers = _await_servers(cloud, ACTIVE=28, **({"BUILD": waiting} if waiting else {}))
    hosts = cloud.fleet()
    assert per_host(servers) == dict.fromkeys(hosts, 7)
    assert not any(host in reason for host in hosts for reason in reasons)
    assert sum(user.usage()[0] for user in users) == 28 + waiting
    places = [lease["position"] for lease in cloud.leases()]
    assert places == [None] * 28 + list(range(1, waiting + 1))


@pytest.mark.backends("sqlite-redis")
@_nodes(ram_ratio=1.0)
def test_the_project_that_queued_first_gets_only_its_half(cloud):
    occupants = cloud.member.race(4, NODE)
    _await_servers(cloud, ACTIVE=4)
    early, late = cloud.new_user(), cloud.new_user()
    for user in (early, late):
        assert _states(_submit(cloud, [user], "best_effort")[0]) == {"queued": 20}
    at_once(cloud.member.delete, occupants)
    servers = _await_servers(cloud, ACTIVE=28, BUILD=12)
    running = Counter(each.body["tenant_id"] for each in servers if each.status == "ACTIVE")
    assert running == {early.project_id: 14, late.project_id: 14}
    assert per_host(servers) == dict.fromkeys(cloud.fleet(), 7)


@pytest.mark.backends("sqlite-redis")
@pytest.mark.hosts(a="2c/2G")
def test_the_command_submits_all_or_none(cloud, tmp_path):
    path = tmp_path / "pair.one"
    path.write_text(f'''CPU=1\nMEMORY=512\nRAW=[DATA=x]\nREQUIREMENTS="NAME={cloud.zone}-*"''')

    def submit(count):
        arguments = ["submit", str(path), "--count", count, "--image", "cirros", "--json"]
        done = cloud.run_hostler("lease", *arguments)  # only an admin may name hosts
        assert done.stdout, done.stderr
        return done.returncode, json.loads(done.stdout), done.stderr

    status, answer, errors = submit("3")
    assert (status, answer["lease"], cloud.claims()) == (1, None, {})
    assert answer["reason"] in errors
    status, answer, errors = submit("2")
    assert (status, answer["lease"]["state"]) == (0, "running")
    assert [cloud.settled(each).status for each in answer["lease"]["servers"]] == ["ACTIVE"] * 2
    assert "RAW" in errors


@pytest.mark.backends("postgresql-rabbitmq")
@pytest.mark.hosts(a="1c/1G")
def test_hints_make_a_create_wait_its_turn_and_end_in_time(cloud):
    user = cloud.new_user()
    first = user.boot()
    user.create(hints={"start": "best_effort", "duration": "00:00:01"})
    last = user.create(hints={"start": "best_effort"})
    until(lambda: _states(cloud.leases()) == {"queued": 2}, cloud.leases)
    brief, endless = map(cloud.lease, cloud.leases())
    assert (brief["position"], brief["duration"], endless["servers"]) == (1, 1, [last])
    assert "CPU" in brief["waits_for"]
    assert cloud.server(last).status == "BUILD"

    user.delete(first.id)
    assert cloud.settled(last).status == "ACTIVE"
    assert cloud.lease(brief)["state"] == "ended"
    assert cloud.guests() == {cloud.host("a"): [last]}
    assert user.usage() == (1, 1, 1024)
