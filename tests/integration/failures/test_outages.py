"""A cloud of real processes whose broker or database is killed or frozen."""

import itertools
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.support.private_servers import PrivatePostgreSQL, PrivateRedis
from tests.support.processes.control_plane import ControlPlane, Setup
from tests.support.processes.process_cloud import ProcessCloud
from tests.support.processes.raw_requests import raw_create
from tests.support.sizes import fleet_sections
from tests.support.user import statuses
from tests.support.waiting import at_once, until

pytestmark = pytest.mark.xdist_group("outages")

BACKLOG = 100
ZONES = ["o1", "o2", "o3"]


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with PrivatePostgreSQL() as database, PrivateRedis() as broker:
        options = (
            ("DEFAULT", "transport_url", broker.url),
            ("database", "connection", database.url),
            ("conductor", "resend_interval", 1),
            ("conductor", "max_backlog", BACKLOG),
        )
        # The options take the place of the backend's own servers.
        setup = Setup("sqlite-redis", options, schedulers=1, conductors=2, agents=1)
        fleet = {}
        for zone in ZONES:
            fleet |= fleet_sections(zone, {"a": "200c/200G"})
        with closing(ControlPlane(tmp_path_factory.mktemp("outages"), setup, fleet)) as plane:
            plane.flavor("1c/1G")
            yield SimpleNamespace(database=database, broker=broker, plane=plane, zones=iter(ZONES))


@pytest.fixture
def own(servers):
    cloud = ProcessCloud(servers.plane, next(servers.zones))
    yield cloud
    assert cloud.violations() == []
    assert "Traceback" not in servers.plane.log("")


def _id_of(answer):
    return answer.json()["server"]["id"]


def _assert_built(cloud, ids):
    assert statuses(cloud.all_settled()) == {"ACTIVE": len(ids)}
    assert cloud.guests() == {cloud.host("a"): sorted(ids)}


def test_a_flood_with_the_broker_down_is_cut_off_and_loses_nothing(servers, own):
    pids, doomed, other = servers.plane.pids(""), own.member.boot(), own.new_user()
    servers.broker.stop()
    try:
        own.member.delete(doomed.id)
        with ThreadPoolExecutor(8) as clients:
            answers = list(clients.map(lambda _: raw_create(own, own.member), range(2 * BACKLOG)))
        modest = other.create()
    finally:
        servers.broker.start()
    assert Counter((each.status_code, each.headers.get("Retry-After")) for each in answers) == {
        (202, None): BACKLOG,
        (429, "5"): BACKLOG,
    }
    _assert_built(own, [modest, *(_id_of(each) for each in answers if each.ok)])
    until(lambda: raw_create(own, own.member).ok, "creates to be taken again")
    own.all_settled()
    assert servers.plane.pids("") == pids


def test_creates_repeated_through_a_freeze_and_a_crash_of_the_database(servers, own):
    pids, numbers, accepted = servers.plane.pids(""), itertools.count(), {}

    def create(key):
        answer = raw_create(own, own.member, str(key))
        assert answer.status_code in (202, 503)
        if answer.ok:
            assert accepted.setdefault(key, _id_of(answer)) == _id_of(answer)
        return answer.ok

    def create_four():
        return at_once(create, itertools.islice(numbers, 4))

    assert all(create_four())
    servers.database.freeze()
    assert not any(create_four())
    servers.database.stop()
    assert not any(create_four())
    servers.database.start()
    for key in range(12):
        until(lambda key=key: create(key), "the API to serve again")
    until(lambda: all(at_once(create, range(12))), "every connection to be replaced")
    _assert_built(own, list(accepted.values()))
    assert servers.plane.pids("") == pids


def test_services_wait_at_start_but_a_conductor_serves_without_the_broker(servers, own):
    plane, names = servers.plane, ["conductor-1", "conductor-2", "scheduler-1", "compute-agent-1"]

    def await_warning(cause, *services):
        def warned(name):
            return any(
                "Waiting to start" in line and cause in line
                for line in plane.log(name).splitlines()
            )

        until(lambda: all(map(warned, services)), f"services to wait for the {cause}")

    starts = plane.log("conductor-1").count("is ready")
    for name in names:
        plane.halt(name)
    servers.database.stop()
    servers.broker.stop()
    with ThreadPoolExecutor(1) as background:
        ready = background.submit(plane.revive)
        await_warning("broker", "compute-agent-1")
        await_warning("database", "conductor-1", "scheduler-1")
        pids = plane.pids("")
        servers.database.start()
        try:
            await_warning("broker", "scheduler-1")
            until(lambda: plane.log("conductor-1").count("is ready") > starts, "the conductor")
            until(lambda: raw_create(own, own.member, "early").ok, "a create to be accepted")
            early = _id_of(raw_create(own, own.member, "early"))
        finally:
            servers.broker.start()
        ready.result()
    _assert_built(own, [early, own.member.create()])
    assert plane.pids("") == pids
