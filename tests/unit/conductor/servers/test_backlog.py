from random import Random

import pytest
from msgspec.structs import replace

from conductor.api.framework import faults
from conductor.manager import ConductorManager
from conductor.servers.validate import CreateRequest
from hostler.ledger import servers
from hostler.model.errors import InDoubt, Overloaded
from hostler.model.idempotency_keys import IdempotencyKey, Repeated
from tests.support import values
from tests.support.manual import (
    MEMBER,
    cloud_with_hosts,
    create_servers,
    finish_task,
    place_server,
    quota_usage,
)


def limited(make_cloud, limit, ledger=None):
    return cloud_with_hosts(make_cloud, ledger, conductor={"max_backlog": limit})


def taken(operations, count=1, project="project"):
    create_request = CreateRequest(
        caller=replace(MEMBER, project_id=project),
        name="vm",
        flavor_id=values.flavor().id,
        image_id=values.IMAGE.id,
        max_count=count,
    )
    try:
        return len(operations.servers.create(create_request))
    except Overloaded:
        return 0


def test_conductors_share_the_limit(make_cloud, any_ledger):
    cloud = limited(make_cloud, 5, any_ledger)
    conductors = (
        cloud.operations,
        ConductorManager(cloud.conf, any_ledger, cloud.dispatcher, Random(2)),
    )
    assert [taken(one) for one in conductors * 4] == [1] * 5 + [0] * 3
    assert quota_usage(cloud).instances == 5


def test_a_finished_build_makes_room(make_cloud):
    cloud = limited(make_cloud, 1)
    building = place_server(cloud, "a")
    assert taken(cloud.operations) == 0
    finish_task(cloud, building)
    cloud.now += 1
    assert taken(cloud.operations) == 1


def test_a_flood_shuts_out_no_modest_project(make_cloud):
    operations = limited(make_cloud, 200).operations
    assert [taken(operations, 250), taken(operations)] == [250, 0]
    assert [taken(operations, count, "other") for count in (3, 1, 1, 1)] == [0, 1, 1, 0]


def test_many_modest_projects_stop_at_twice_the_limit(make_cloud):
    operations = limited(make_cloud, 3).operations
    assert sum(taken(operations, project=f"p{number}") for number in range(9)) == 6


def test_a_repeat_is_answered_past_the_limit(make_cloud):
    cloud, key = limited(make_cloud, 1), IdempotencyKey("key", "body")
    create_servers(cloud, request_key=key)
    with pytest.raises(Repeated):
        create_servers(cloud, request_key=key)


@pytest.mark.parametrize("limit", [20_000, 1])
def test_neither_plain_boots_nor_refusals_each_pay_for_a_count(make_cloud, monkeypatch, limit):
    operations, calls, total = limited(make_cloud, limit).operations, [], servers.count_building
    monkeypatch.setattr(servers, "count_building", lambda db: calls.append(db) or total(db))
    for _ in range(10):
        taken(operations)
    assert len(calls) == 1


def test_a_client_is_not_invited_to_repeat_a_request_that_is_in_doubt():
    answer = faults.to_http(InDoubt("cause"), "req-1")
    assert (answer.status, answer.headers) == (503, {})
    assert "may or may not" in str(answer)
