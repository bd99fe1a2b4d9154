"""What a drain does under the write lock does not grow with the servers on its host."""

import sqlalchemy as sa

from hostler.ledger import servers
from hostler.ledger.session import Transaction
from hostler.model.servers import Task
from tests.support.manual import add_group, get_server
from tests.unit.conductor.plans.steps import (
    advance_plan,
    begin_drain,
    moving_names,
    run_on,
    run_plan,
)


def test_a_plan_decides_outside_the_write_lock(cloud, monkeypatch):
    """Under it, only the servers that begin to move are read, however many the host has."""
    for _ in range(7):
        run_on(cloud, "a")
    plan, locked_reads = begin_drain(cloud), []
    for name in ("get_many", "on_hosts"):

        def counting(db, keys, read=getattr(servers, name)):  # noqa: B008
            found = read(db, keys)
            if isinstance(db, Transaction):
                locked_reads.append(len(found))
            return found

        monkeypatch.setattr(servers, name, counting)

    advance_plan(cloud, plan)

    assert (len(moving_names(cloud)), max(locked_reads)) == (2, 2)


def test_a_larger_affinity_group_takes_no_more_statements_to_begin_and_to_place(cloud):
    statements = []
    engine = cloud.ledger.database.engine
    sa.event.listen(engine, "before_cursor_execute", lambda *_: statements.append(None))

    def cost_of_draining(host, size):
        group = add_group(cloud, "affinity")
        members = [run_on(cloud, host, group_id=group) for _ in range(size)]
        plan = begin_drain(cloud, host)
        cloud.placer.fleet_cache.follow()
        statements.clear()
        advance_plan(cloud, plan)
        cloud.placer.place([[members[0].id]])
        cost = len(statements)
        assert {get_server(cloud, each).task for each in members} == {Task.PREPARING}
        run_plan(cloud, plan)
        return cost

    assert cost_of_draining("a", 2) >= cost_of_draining("a", 6)
