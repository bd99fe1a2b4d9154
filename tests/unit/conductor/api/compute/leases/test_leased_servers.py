from itertools import product

from msgspec.structs import replace

from conductor.api.compute.servers.views import POWER_STATES, status, task_state
from conductor.lifecycle.actions import TASKS
from hostler.ledger import servers
from hostler.ledger.servers.states import save_states
from hostler.model.guests import Power
from hostler.model.leases import Estimate, LeaseKind, LeaseState, Terms
from hostler.model.servers import State, Task
from tests.support.api import FLAVOR, IMAGE
from tests.unit.conductor.api.compute.leases.leasing import change, foresee, stored, submitted
from tests.unit.conductor.api.compute.servers.test_boot_policy import with_policy


def row(api, server_id):
    with api.ledger.read() as db:
        return servers.get_many(db, [server_id])[server_id]


def refusal(client, hints, expect=400, **fields):
    server = {"name": "vm", "flavorRef": FLAVOR.id, "imageRef": IMAGE.id} | fields
    body = {"server": server, "os:scheduler_hints": hints}
    return client.post("/servers", body, expect=expect).message


def looks(api, server_id):
    server = api.member.get(f"/servers/{server_id}").json["server"]
    return server["status"], server["OS-EXT-STS:task_state"], server["OS-EXT-STS:power_state"]


def found(api, query):
    return [server["id"] for server in api.member.get(f"/servers?{query}").json["servers"]]


def test_hints_make_a_create_a_lease(api):
    hints = {"start": "BEST_EFFORT", "duration": "00:10:00", "preemptible": "Yes "}
    server = row(api, api.member.boot(hints=hints, min_count=2))
    lease = stored(api, server.lease_id)
    assert lease.terms == Terms(
        kind=LeaseKind.BEST_EFFORT, duration=600, preemptible=True, limited=True
    )
    assert (lease.count, lease.keeps_errors, server.spec.hints.custom) == (2, True, {})
    assert row(api, api.member.boot()).lease_id is None


def test_hints_that_cannot_be_honoured_are_refused_by_name(api):
    assert "all or none" in refusal(api.member, {"duration": "60"}, max_count=2)
    assert "preemptible: " in refusal(api.member, {"start": "+00:01:00", "preemptible": "yes"})
    assert "start" in refusal(api.member, {"start": ["now", "best_effort"]})


def test_hints_are_no_way_round_the_rule_on_leases(make_api, tmp_path):
    api = with_policy(make_api, tmp_path, {"os_compute_api:hostler:leases:create": "!"})
    assert "leases:create" in refusal(api.member, {"start": "best_effort"}, 403)
    api.member.boot()


def test_waiting_and_suspended_servers_are_shown_and_found(api):
    waiting, asleep = submitted(api.member, count=2)["servers"]
    plain = api.member.boot()
    suspended = replace(row(api, asleep), state=State.SUSPENDED, power=Power.SUSPENDED)
    api.ledger.write(lambda tx: save_states(tx, [suspended]))
    assert looks(api, waiting) == ("BUILD", "waiting", 0)
    assert looks(api, asleep) == ("SUSPENDED", None, 7)
    assert found(api, "task_state=waiting") == [waiting]
    assert found(api, "status=suspended") == found(api, "vm_state=suspended") == [asleep]
    assert set(found(api, "status=BUILD")) == {waiting, plain}


def test_every_state_task_and_power_has_its_word():
    for state, task in product(State, Task):
        assert status(state, task)
        assert task_state(state, task) or task is Task.ABANDONING
    assert set(Power) <= POWER_STATES.keys()
    assert set(Task) <= TASKS.keys()


def test_the_explanation_of_a_waiting_server_tells_of_its_lease(api):
    lease = submitted(api.member, start="best_effort")
    change(api, lease["id"], state=LeaseState.QUEUED)
    foresee(api, {lease["id"]: Estimate(waits_for="It waits for memory.")})
    decision = api.admin.get(f"/hostler/explain/{lease['servers'][0]}").json
    assert (decision["outcome"], decision["refusal"]) == ("waiting", None)
    assert decision["lease"] == {
        "id": lease["id"],
        "state": "queued",
        "waits_for": "It waits for memory.",
        "shortage": None,
    }
