"""What a project can leave in the ledger is bounded."""

import pytest
import sqlalchemy as sa
from msgspec.structs import replace

from conductor import purge as conductor_purge
from conductor.api.compute import server_groups
from hostler.ledger import images, leases, moves, purge, schema, servers
from hostler.ledger.servers import events
from hostler.model.errors import Invalid, Overloaded, OverQuota
from hostler.model.guests import Operation, Power
from hostler.model.idempotency_keys import IdempotencyKey, Repeated
from hostler.model.images import ImageStatus
from hostler.model.servers import Fault
from scheduler.placement import commit
from tests.support import values
from tests.support.conductors import MEMBER
from tests.unit.conductor.leases.bench import LeaseBench
from tests.unit.conductor.moves.bench import LIVE, MoveBench

OTHER = replace(MEMBER, project_id="other")


def fail(bench, count):
    ids = [server.id for server in bench.create(min_count=count, max_count=count)]
    faults = dict.fromkeys(ids, Fault(message="No valid host was found.", at=bench.now))
    bench.ledger.write(lambda tx: commit.refuse(tx, faults))
    return ids


def trim(bench):
    return bench.operations.trimmer.trim()


def churn(bench, count, **fields):
    """Gives the ids, in the order of their deletion."""
    ids = []
    for _ in range(count):
        bench.now += 1
        ids.append(bench.create(**fields)[0].id)
        bench.operations.servers.act(MEMBER, ids[-1], Operation.DESTROY)
    return ids


def rows(bench, table):
    return bench.read(lambda db: db.execute(sa.select(sa.func.count()).select_from(table)).scalar())


@pytest.mark.parametrize(
    ("options", "allowed"),
    [
        ({"quota": {"instances": 10}}, 50),
        ({"quota": {"cores": 40}}, 80),
        ({"conductor": {"max_error_servers": 20}}, 20),
    ],
)
def test_a_project_with_many_servers_in_error_must_delete_some(ledger, options, allowed):
    bench = LeaseBench(ledger, **options)
    failed = [id_ for _ in range(allowed // 10) for id_ in fail(bench, 10)]
    for create in (bench.create, bench.submit):
        with pytest.raises(OverQuota, match=f"servers in ERROR: the project has {allowed}"):
            create()
    assert bench.create(caller=OTHER)
    bench.operations.servers.act(MEMBER, failed[0], Operation.DESTROY)
    assert len(bench.create(max_count=10)) == 10


def test_one_create_stores_a_bounded_number_of_bytes(ledger):
    bench = LeaseBench(ledger)
    notes = {f"note{number}": "x" * 4096 for number in range(128)}
    ledger.write(lambda tx: images.save(tx, replace(values.IMAGE, properties=notes)))
    with pytest.raises(Invalid, match="at most 31 servers"):
        bench.create(max_count=1000)
    assert rows(bench, schema.servers) == 0


def test_server_groups_are_bounded_without_a_quota(make_api, monkeypatch):
    monkeypatch.setattr(server_groups, "MOST_GROUPS", 2)
    api, body = make_api(), {"server_group": {"name": "g", "policies": ["affinity"]}}
    assert [api.member.post("/os-server-groups", body).status for _ in range(3)] == [200, 200, 403]


def test_a_project_keeps_its_latest_deleted_servers_and_costs_no_other_its_own(
    any_ledger, monkeypatch
):
    monkeypatch.setattr(purge, "MOST_HISTORY_PER_STEP", 2)
    bench = LeaseBench(any_ledger, retention={"max_deleted_servers": 3})
    assert trim(bench) == {}
    theirs = churn(bench, 1, caller=OTHER)
    living, oldest = (bench.create()[0].id for _ in range(2))
    gone = churn(bench, 4)
    bench.now += 1
    bench.operations.servers.act(MEMBER, oldest, Operation.DESTROY)
    assert trim(bench) == {"deleted servers": 2}
    left = bench.read(servers.get_many, [*theirs, living, oldest, *gone])
    assert left.keys() == {*theirs, living, oldest, *gone[2:]}
    assert bench.read(events.of_server, gone[0]) == []
    assert trim(bench) == {}


def test_closed_leases_and_idempotency_keys_are_bounded_too(any_ledger):
    bench = LeaseBench(any_ledger, retention={"max_deleted_servers": 2})
    trim(bench)
    still_open, ids = bench.submit(1), []
    for number in range(3):
        bench.now += 1
        ids.append(bench.submit(1, request_key=IdempotencyKey(str(number), "")))
        bench.operations.leases.cancel(MEMBER, ids[-1])
    assert trim(bench) == {"deleted servers": 1, "closed leases": 1, "idempotency keys": 1}
    assert bench.read(leases.get_many, [still_open, *ids]).keys() == {still_open, *ids[1:]}
    with pytest.raises(Repeated):
        bench.submit(1, request_key=IdempotencyKey("1", ""))


def test_deleted_images_are_bounded_too(any_ledger):
    bench = LeaseBench(any_ledger, retention={"max_deleted_servers": 2})
    deleted = replace(values.IMAGE, project_id="project", status=ImageStatus.DELETED)
    with any_ledger.transaction() as tx:
        for age in range(3):
            images.add(tx, replace(deleted, id=f"aged-{age}", updated_at=tx.now - age))
    assert trim(bench) == {"deleted images": 1}
    assert not bench.read(images.any_ever_added, ["aged-2"])


def test_a_project_that_outruns_the_purge_waits_for_it(ledger, monkeypatch):
    bench = LeaseBench(ledger, retention={"max_deleted_servers": 2})
    trim(bench)
    churn(bench, 5)
    delete, meanwhile = conductor_purge.Trimmer._trim_project, []

    def create_first(trimmer, *arguments):
        with pytest.raises(Overloaded, match="max_deleted_servers"):
            bench.create()
        meanwhile.append(bench.create(caller=OTHER))
        return delete(trimmer, *arguments)

    monkeypatch.setattr(conductor_purge.Trimmer, "_trim_project", create_first)
    assert (trim(bench), len(meanwhile)) == ({"deleted servers": 3}, 1)
    assert bench.create()


def test_a_server_that_is_rebooted_for_ever_keeps_its_latest_requests_whole(
    any_ledger, monkeypatch
):
    monkeypatch.setattr(conductor_purge, "EVENTS_OF_A_DELETED_SERVER", 2)
    bench = LeaseBench(any_ledger, retention={"max_events": 5})
    trim(bench)
    bench.finish(server := bench.place("a"))

    def act(verb, request_id, power):
        bench.operations.servers.act(replace(MEMBER, request_id=request_id), server.id, verb)
        bench.finish(bench.server(server), power=power)

    def history():
        trim(bench)
        return [event.request_id for event in bench.read(events.of_server, server.id)]

    for number in range(6):
        act(Operation.REBOOT, str(number), Power.RUNNING)
    assert history() == ["4", "4", "5", "5"]
    act(Operation.DESTROY, "delete", None)
    assert history() == ["delete", "delete"]


def test_a_server_that_is_moved_for_ever_keeps_its_latest_moves(ledger, monkeypatch):
    monkeypatch.setattr(conductor_purge, "MOVES_OF_A_SERVER", 2)
    bench = MoveBench(ledger)
    trim(bench)
    id_ = bench.boot()
    for host in "bcb":
        bench.run(bench.begin(id_, LIVE, host=host))
    bench.begin(id_, LIVE, host="a")
    assert trim(bench) == {"moves": 1}
    assert [move.wish.host for move in bench.read(moves.of_server, id_)] == ["c", "b", "a"]
