"""Routine work must not grow with the servers stored. It is counted in SQLite's steps."""

from conductor import metrics
from conductor.purge import Purger
from hostler.ledger import hosts as host_search
from hostler.ledger import quotas, servers
from hostler.model.ids import time_ordered_id
from hostler.model.servers import State
from tests.support import values
from tests.support.api import PROJECT
from tests.support.costs import steps_of

MARKER = time_ordered_id(1.0, 10)
PAGES = ["", f"marker={MARKER}", "status=BUILD&name=vm", "status=ERROR", "status=ACTIVE"]


def _reading(api, read, *arguments):
    with api.ledger.read() as db:
        read(db, *arguments)


def _listing(who, query):
    return lambda api: getattr(api, who).get(f"/servers/detail?limit=5&{query}", expect=200)


WORK = {
    **{f"a member's ?{query}": _listing("member", query) for query in [*PAGES, "status=SHUTOFF"]},
    **{f"an admin's ?{query}": _listing("admin", f"all_tenants=1&{query}") for query in PAGES},
    "a create by a user with limits": lambda api: api.member.boot(),
    "limits": lambda api: api.member.get("/limits", expect=200),
    "the backlog": lambda api: _reading(api, servers.building_by_project),
    "stalled tasks": lambda api: _reading(api, servers.stalled, api.ledger.clock(), 1),
    "workloads": lambda api: _reading(api, host_search.workloads),
    "metrics": lambda api: list(metrics.of_the_cloud(api.ledger, "zone")),
    "a purge": lambda api: Purger(api.conf, api.ledger).purge(),
}


def _costs_after_storing(api, numbers):
    resting = {"project_id": PROJECT, "user_id": "member-id", "state": State.ACTIVE, "task": None}
    new = [values.server(id=time_ordered_id(1.0, n), task_sent_at=None, **resting) for n in numbers]
    api.ledger.write(lambda tx: servers.add(tx, new))
    costs = {}
    with steps_of(api.ledger) as steps:
        for name, work in WORK.items():
            steps.clear()
            work(api)
            costs[name] = len(steps)
    return costs


def test_counting_the_backlog_passes_over_no_server_that_waits_for_a_lease(ledger):
    waiting = [values.server(lease_id="lease", task=None, task_sent_at=None) for _ in range(500)]
    ledger.write(lambda tx: servers.add(tx, waiting))
    with steps_of(ledger) as steps, ledger.read() as db:
        assert (servers.count_building(db), servers.building_by_project(db)) == (0, {})
    assert 0 < len(steps) < 500


def test_routine_work_costs_the_same_with_many_more_servers(make_api, ledger):
    api = make_api()
    ledger.write(lambda tx: quotas.set_limits(tx, PROJECT, {"instances": 9999}, "member-id"))
    few, many = _costs_after_storing(api, range(20)), _costs_after_storing(api, range(20, 1020))
    assert min(few.values()) > 0
    # A walk through the 1,000 new servers would take several steps for each.
    assert {name: (few[name], many[name]) for name in WORK if many[name] - few[name] > 1000} == {}
