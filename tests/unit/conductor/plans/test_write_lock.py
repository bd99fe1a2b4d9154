"""What a drain does under the write lock does not grow with the servers on its host."""

import sqlalchemy as sa

from hostler.ledger import servers
from hostler.ledger.session import Transaction
from hostler.model.servers import Task


def test_a_plan_decides_outside_the_write_lock(yard, monkeypatch):
    """Under it, only the servers that begin to move are read, however many the host has."""
    for _ in range(7):
        yard.run_on("a")
    plan, locked_reads = yard.drain(), []
    for name in ("get_many", "on_hosts"):

        def counting(db, keys, read=getattr(servers, name)):  # noqa: B008
            found = read(db, keys)
            if isinstance(db, Transaction):
                locked_reads.append(len(found))
            return found

        monkeypatch.setattr(servers, name, counting)

    yard.advance(plan)

    assert (len(yard.moving()), max(locked_reads)) == (2, 2)


def test_a_larger_affinity_group_takes_no_more_statements_to_begin_and_to_place(yard):
    statements = []
    engine = yard.ledger.database.engine
    sa.event.listen(engine, "before_cursor_execute", lambda *_: statements.append(None))

    def cost_of_draining(host, size):
        group = yard.group("affinity")
        members = [yard.run_on(host, group_id=group) for _ in range(size)]
        plan = yard.drain(host)
        yard.placer.fleet_cache.follow()
        statements.clear()
        yard.advance(plan)
        yard.placer.place([[members[0].id]])
        cost = len(statements)
        assert {yard.server(each).task for each in members} == {Task.PREPARING}
        yard.conclude(plan)
        return cost

    assert cost_of_draining("a", 2) >= cost_of_draining("a", 6)
