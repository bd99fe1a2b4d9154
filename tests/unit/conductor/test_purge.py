from itertools import pairwise

import sqlalchemy as sa
from msgspec.structs import replace

from conductor.purge import Purger
from hostler.ledger import (
    aggregates,
    change_log,
    hosts,
    idempotency_keys,
    identity,
    schema,
    servers,
)
from hostler.ledger import purge as ledger_purge
from hostler.ledger.hosts import processes
from hostler.ledger.servers import events, guests, placements
from hostler.model.decisions import Explanation
from hostler.model.guests import Operation, Power
from hostler.model.hosts import Role
from hostler.model.idempotency_keys import StoredReply
from hostler.model.identity import Attempts
from tests.support.manual import (
    MEMBER,
    cloud_with_hosts,
    create_servers,
    finish_task,
    get_server,
    place_server,
    register_host,
)

DAY, HOUR = 86_400, 3600


def purge(cloud, after=0):
    cloud.now += after
    return Purger(cloud.conf, cloud.ledger).purge()


def count(cloud, table):
    return cloud.read(lambda db: db.execute(sa.select(sa.func.count()).select_from(table)).scalar())


def running(cloud, host="a", **fields):
    finish_task(cloud, server := place_server(cloud, host, **fields))
    return server


def act(cloud, server, operation, power, request_id="req-test"):
    cloud.operations.servers.act(replace(MEMBER, request_id=request_id), server.id, operation)
    if (server := get_server(cloud, server)).task:
        finish_task(cloud, server, power=power)


def explain(cloud, *subjects):
    stored = dict.fromkeys(subjects, Explanation(at=cloud.now))
    cloud.ledger.write(lambda tx: placements.store_explanations(tx, stored, ()))


def test_each_column_that_names_a_server_keeps_it_or_goes_with_it():
    tables = schema.metadata.tables.values()
    naming = {table.c.server_id for table in tables if "server_id" in table.c}
    outlasting = schema.marked(schema.Mark.OUTLASTS_SERVER)
    assert naming <= {*ledger_purge.KEEP_A_SERVER, *ledger_purge.GO_WITH_A_SERVER, *outlasting}


def test_a_deleted_server_goes_with_all_its_rows_and_no_others(cloud):
    kept = running(cloud, tags=("stays",))
    explain(cloud, kept.id)
    tables = [table for table in schema.metadata.tables.values() if table is not schema.changes]
    before = {table.name: count(cloud, table) for table in tables}
    server = running(cloud, tags=("goes",), user_data=b"secret")
    explain(cloud, server.id, server.reservation_id)
    act(cloud, server, Operation.DESTROY, None)

    assert purge(cloud, after=30 * DAY) == {}
    assert purge(cloud, after=1) == {"deleted servers": 1}
    assert {table.name: count(cloud, table) for table in tables} == before


def test_a_long_history_is_purged_in_several_transactions(cloud, monkeypatch):
    server = running(cloud)
    for number in range(6):
        act(cloud, server, Operation.HARD_REBOOT, Power.RUNNING, f"req-{number}")
    act(cloud, server, Operation.DESTROY, None)
    monkeypatch.setattr(ledger_purge, "MOST_HISTORY_PER_STEP", 4)
    left = [count(cloud, schema.events)]
    transaction = cloud.ledger.transaction

    def counted():
        left.append(count(cloud, schema.events))
        return transaction()

    monkeypatch.setattr(cloud.ledger, "transaction", counted)
    assert purge(cloud, 31 * DAY)["deleted servers"] == 1
    assert left[0] > 12
    assert all(before - after <= 4 for before, after in pairwise([*left, 0]))


def test_a_shared_explanation_goes_with_the_last_of_its_servers(cloud):
    first, last = create_servers(cloud, min_count=2, max_count=2)
    explain(cloud, first.reservation_id)
    for server, left in (first, 1), (last, 0):
        act(cloud, server, Operation.DESTROY, None)
        purge(cloud, after=31 * DAY)
        assert (count(cloud, schema.servers), count(cloud, schema.explanations)) == (left, left)


def test_a_server_stays_while_a_host_may_have_its_guest(cloud):
    left_behind, seen_again = running(cloud, "a"), running(cloud, "b")
    cloud.operations.hosts.set_forced_down("a", True)
    for server in left_behind, seen_again:
        act(cloud, server, Operation.DESTROY, None)
    before = cloud.now + DAY
    found = cloud.read(ledger_purge.DELETED_SERVERS.find, before, None).keys
    assert found == [seen_again.id]
    with cloud.ledger.transaction() as tx:  # between the search and the deletion
        guests.record(tx, {(seen_again.id, "c"): Power.RUNNING})
        assert ledger_purge.DELETED_SERVERS.delete(tx, before, found) == 0
    assert "deleted servers" not in purge(cloud, after=31 * DAY)

    [destroy] = register_host(cloud, "a").destroy
    finish_task(cloud, destroy, power=None)
    assert purge(cloud)["deleted servers"] == 1
    assert list(cloud.read(servers.get_many, [left_behind.id, seen_again.id])) == [seen_again.id]


def test_old_actions_go_whole_and_the_latest_stays(cloud, monkeypatch):
    monkeypatch.setattr(ledger_purge, "MOST_PER_BATCH", 2)
    idle, busy = running(cloud), running(cloud)
    act(cloud, busy, Operation.STOP, Power.OFF, "req-old")
    cloud.now += 50 * DAY
    act(cloud, busy, Operation.START, Power.RUNNING, "req-recent")
    act(cloud, busy, Operation.STOP, Power.OFF, "req-latest")

    def requests(server):
        return [event.request_id for event in cloud.read(events.of_server, server.id)]

    assert purge(cloud, after=41 * DAY) == {"events": 4}
    assert requests(busy) == ["req-recent"] * 2 + ["req-latest"] * 2
    purge(cloud, after=900 * DAY)
    assert (requests(busy), requests(idle)) == (["req-latest"] * 2, ["req-test"] * 2)


def test_the_change_log_is_cut_in_small_transactions_and_an_idle_round_takes_no_lock(
    make_cloud, any_ledger, monkeypatch
):
    cloud = cloud_with_hosts(make_cloud, any_ledger, retention={"changes": 2})
    for _ in range(4):
        any_ledger.write(lambda tx: tx.touch_hosts(["a"]))
    monkeypatch.setattr(ledger_purge, "MOST_PER_BATCH", 2)
    begun, begin = [], any_ledger.transaction
    monkeypatch.setattr(any_ledger, "transaction", lambda: begun.append(1) or begin())

    assert (purge(cloud), len(begun)) == ({"changes": 5}, 3)
    assert (purge(cloud), len(begun)) == ({}, 3)
    assert cloud.read(change_log.since, 5, 7).hosts == ("a",)


def test_dead_services_go_but_not_the_agents_of_hosts(cloud):
    with cloud.ledger.transaction() as tx:
        processes.beat(tx, Role.CONDUCTOR, ["dead", "alive"])
        processes.give_up_on(tx, ["agent-a", "agent-b"])
        hosts.delete(tx, "b")
        hosts.delete(tx, "c")  # its agent has not been given up on
    cloud.now += 7 * DAY + 1
    cloud.ledger.write(lambda tx: processes.beat(tx, Role.CONDUCTOR, ["alive"]))
    purge(cloud)
    left = cloud.read(lambda db: db.execute(schema.processes.select()).all())
    assert {each.name for each in left} == {"alive", "agent-a", "agent-c"}


def test_short_lived_rows_go_at_their_times(cloud):
    with cloud.ledger.transaction() as tx:
        identity.save_attempts(tx, [Attempts(id="x", expires_at=tx.now + 10)])
        identity.revoke_token(tx, "token", tx.now + 10)
        idempotency_keys.add(
            tx, [StoredReply(id="key", fingerprint="f", answer={}, created_at=tx.now)]
        )
    assert [purge(cloud, after) for after in (10, 1, HOUR, DAY - HOUR - 11, 1)] == [
        {},
        {"login attempts": 1},
        {"revoked tokens": 1},
        {},
        {"idempotency keys": 1},
    ]


def test_a_purged_aggregates_id_is_not_given_again(cloud):
    with cloud.ledger.transaction() as tx:
        ids = [aggregates.add(tx, name, {}).id for name in "abc"]
        for each in ids[1:]:
            aggregates.delete(tx, each)
    assert purge(cloud) == {"deleted aggregates": 1}
    assert cloud.ledger.write(lambda tx: aggregates.add(tx, "d", {})).id > max(ids)
    assert [each.name for each in cloud.read(aggregates.get_all)] == ["a", "d"]


def test_what_is_kept_for_long_is_searched_for_seldom(make_cloud, ledger):
    cloud = cloud_with_hosts(make_cloud)
    act(cloud, running(cloud), Operation.DESTROY, None)
    purger, rounds = Purger(cloud.conf, ledger), []
    for after in 30 * DAY, 7 * HOUR, HOUR:
        cloud.now += after
        rounds.append(purger.purge())
    assert rounds == [{}, {}, {"deleted servers": 1}]
