"""What a project can leave in the ledger is bounded."""

from functools import partial

import pytest
import sqlalchemy as sa
from msgspec.structs import replace

from conductor import purge as conductor_purge
from conductor import server_groups
from hostler.ledger import images, leases, moves, purge, schema, servers
from hostler.ledger.servers import events
from hostler.model.errors import Invalid, Overloaded, OverQuota
from hostler.model.guests import Operation, Power
from hostler.model.idempotency_keys import IdempotencyKey, Repeated
from hostler.model.images import ImageStatus
from hostler.model.servers import Fault
from scheduler.placement.boots import refuse_builds
from tests.support import values
from tests.support.manual import (
    MEMBER,
    cloud_with_hosts,
    create_servers,
    finish_task,
    get_server,
    place_server,
)
from tests.unit.conductor.leases.steps import submit_lease
from tests.unit.conductor.moves.steps import LIVE, begin_move, boot, cloud_for_moves, run_all

OTHER = replace(MEMBER, project_id="other")


def fail(cloud, count):
    ids = [server.id for server in create_servers(cloud, min_count=count, max_count=count)]
    faults = dict.fromkeys(ids, Fault(message="No valid host was found.", at=cloud.now))
    cloud.ledger.write(lambda tx: refuse_builds(tx, faults))
    return ids


def trim(cloud):
    return cloud.operations.trimmer.trim()


def churn(cloud, count, **fields):
    """Gives the ids, in the order of their deletion."""
    ids = []
    for _ in range(count):
        cloud.now += 1
        ids.append(create_servers(cloud, **fields)[0].id)
        cloud.operations.servers.act(MEMBER, ids[-1], Operation.DESTROY)
    return ids


def rows(cloud, table):
    return cloud.read(lambda db: db.execute(sa.select(sa.func.count()).select_from(table)).scalar())


@pytest.mark.parametrize(
    ("options", "allowed"),
    [
        ({"quota": {"instances": 10}}, 50),
        ({"quota": {"cores": 40}}, 80),
        ({"conductor": {"max_error_servers": 20}}, 20),
    ],
)
def test_a_project_with_many_servers_in_error_must_delete_some(make_cloud, options, allowed):
    cloud = cloud_with_hosts(make_cloud, **options)
    failed = [id_ for _ in range(allowed // 10) for id_ in fail(cloud, 10)]
    for create in (partial(create_servers, cloud), partial(submit_lease, cloud)):
        with pytest.raises(OverQuota, match=f"servers in ERROR: the project has {allowed}"):
            create()
    assert create_servers(cloud, caller=OTHER)
    cloud.operations.servers.act(MEMBER, failed[0], Operation.DESTROY)
    assert len(create_servers(cloud, max_count=10)) == 10


def test_one_create_stores_a_bounded_number_of_bytes(make_cloud, ledger):
    cloud = cloud_with_hosts(make_cloud)
    notes = {f"note{number}": "x" * 4096 for number in range(128)}
    ledger.write(lambda tx: images.save(tx, replace(values.IMAGE, properties=notes)))
    with pytest.raises(Invalid, match="at most 31 servers"):
        create_servers(cloud, max_count=1000)
    assert rows(cloud, schema.servers) == 0


def test_server_groups_are_bounded_without_a_quota(make_api, monkeypatch):
    monkeypatch.setattr(server_groups, "MOST_GROUPS", 2)
    api, body = make_api(), {"server_group": {"name": "g", "policies": ["affinity"]}}
    assert [api.member.post("/os-server-groups", body).status for _ in range(3)] == [200, 200, 403]


def test_a_project_keeps_its_latest_deleted_servers_and_costs_no_other_its_own(
    make_cloud, any_ledger, monkeypatch
):
    monkeypatch.setattr(purge, "MOST_HISTORY_PER_STEP", 2)
    cloud = cloud_with_hosts(make_cloud, any_ledger, retention={"max_deleted_servers": 3})
    assert trim(cloud) == {}
    theirs = churn(cloud, 1, caller=OTHER)
    living, oldest = (create_servers(cloud)[0].id for _ in range(2))
    gone = churn(cloud, 4)
    cloud.now += 1
    cloud.operations.servers.act(MEMBER, oldest, Operation.DESTROY)
    assert trim(cloud) == {"deleted servers": 2}
    left = cloud.read(servers.get_many, [*theirs, living, oldest, *gone])
    assert left.keys() == {*theirs, living, oldest, *gone[2:]}
    assert cloud.read(events.of_server, gone[0]) == []
    assert trim(cloud) == {}


def test_closed_leases_and_idempotency_keys_are_bounded_too(make_cloud, any_ledger):
    cloud = cloud_with_hosts(make_cloud, any_ledger, retention={"max_deleted_servers": 2})
    trim(cloud)
    still_open, ids = submit_lease(cloud, 1), []
    for number in range(3):
        cloud.now += 1
        ids.append(submit_lease(cloud, 1, request_key=IdempotencyKey(str(number), "")))
        cloud.operations.leases.cancel(MEMBER, ids[-1])
    assert trim(cloud) == {"deleted servers": 1, "closed leases": 1, "idempotency keys": 1}
    assert cloud.read(leases.get_many, [still_open, *ids]).keys() == {still_open, *ids[1:]}
    with pytest.raises(Repeated):
        submit_lease(cloud, 1, request_key=IdempotencyKey("1", ""))


def test_deleted_images_are_bounded_too(make_cloud, any_ledger):
    cloud = cloud_with_hosts(make_cloud, any_ledger, retention={"max_deleted_servers": 2})
    deleted = replace(values.IMAGE, project_id="project", status=ImageStatus.DELETED)
    with any_ledger.transaction() as tx:
        for age in range(3):
            images.add(tx, replace(deleted, id=f"aged-{age}", updated_at=tx.now - age))
    assert trim(cloud) == {"deleted images": 1}
    assert not cloud.read(images.any_ever_added, ["aged-2"])


def test_a_project_that_outruns_the_purge_waits_for_it(make_cloud, monkeypatch):
    cloud = cloud_with_hosts(make_cloud, retention={"max_deleted_servers": 2})
    trim(cloud)
    churn(cloud, 5)
    delete, meanwhile = conductor_purge.Trimmer._trim_project, []

    def create_first(trimmer, *arguments):
        with pytest.raises(Overloaded, match="max_deleted_servers"):
            create_servers(cloud)
        meanwhile.append(create_servers(cloud, caller=OTHER))
        return delete(trimmer, *arguments)

    monkeypatch.setattr(conductor_purge.Trimmer, "_trim_project", create_first)
    assert (trim(cloud), len(meanwhile)) == ({"deleted servers": 3}, 1)
    assert create_servers(cloud)


def test_a_server_that_is_rebooted_for_ever_keeps_its_latest_requests_whole(
    make_cloud, any_ledger, monkeypatch
):
    monkeypatch.setattr(conductor_purge, "EVENTS_OF_A_DELETED_SERVER", 2)
    cloud = cloud_with_hosts(make_cloud, any_ledger, retention={"max_events": 5})
    trim(cloud)
    finish_task(cloud, server := place_server(cloud, "a"))

    def act(verb, request_id, power):
        cloud.operations.servers.act(replace(MEMBER, request_id=request_id), server.id, verb)
        finish_task(cloud, get_server(cloud, server), power=power)

    def history():
        trim(cloud)
        return [event.request_id for event in cloud.read(events.of_server, server.id)]

    for number in range(6):
        act(Operation.REBOOT, str(number), Power.RUNNING)
    assert history() == ["4", "4", "5", "5"]
    act(Operation.DESTROY, "delete", None)
    assert history() == ["delete", "delete"]


def test_a_server_that_is_moved_for_ever_keeps_its_latest_moves(make_cloud, monkeypatch):
    monkeypatch.setattr(conductor_purge, "MOVES_OF_A_SERVER", 2)
    cloud = cloud_for_moves(make_cloud)
    trim(cloud)
    id_ = boot(cloud)
    for host in "bcb":
        run_all(cloud, begin_move(cloud, id_, LIVE, host=host))
    begin_move(cloud, id_, LIVE, host="a")
    assert trim(cloud) == {"moves": 1}
    assert [move.request.host for move in cloud.read(moves.of_server, id_)] == ["c", "b", "a"]
