from hostler.model.leases import Estimate, Eviction, LeaseState
from hostler.model.servers import Fault
from hostler.model.text.times import iso_time
from tests.unit.conductor.api.compute.leases.leasing import change, foresee, submitted

NOON = 1_893_499_200.0  # of 2030-01-01


def ids(client, query=""):
    return [lease["id"] for lease in client.get(f"/leases{query}", expect=200).json["leases"]]


def shown(api, lease_id):
    return api.member.get(f"/leases/{lease_id}", expect=200).json["lease"]


def test_a_listing_has_the_open_leases_of_the_project_in_pages(any_api):
    api = any_api
    ours = sorted(submitted(api.member)["id"] for _ in range(3))
    theirs = submitted(api.stranger)["id"]
    api.member.delete(f"/leases/{ours[1]}", expect=204)
    assert shown(api, ours[1])["state"] == "cancelled"
    assert ids(api.reader) == [ours[0], ours[2]]
    assert ids(api.reader, "?all=true") == ours
    assert ids(api.reader, f"?all&limit=1&marker={ours[0].upper()}") == [ours[1]]
    assert ids(api.admin, "?all_projects") == sorted([ours[0], ours[2], theirs])
    (link,) = api.reader.get("/leases?limit=1").json["leases_links"]
    assert link["href"].endswith(f"marker={ours[0]}")
    api.member.get("/leases?all_projects", expect=403)
    api.member.get("/leases?marker=nonsense", expect=400)


def test_a_lease_in_line_shows_what_it_can_expect(api):
    lease_id = submitted(api.member, start="best_effort", duration="01:00:00")["id"]
    change(api, lease_id, state=LeaseState.SUSPENDED, remaining=600)
    prospect = Estimate(position=2, expected_start=NOON, waits_for="It waits for memory.")
    foresee(api, {lease_id: prospect})
    lease = shown(api, lease_id)
    assert (lease["position"], lease["firm"], lease["duration"]) == (2, False, 3600)
    assert lease["expected_start"] == "2030-01-01T12:00:00Z"
    assert lease["expected_end"] == "2030-01-01T12:10:00Z"
    assert lease.pop("waits_for") == "It waits for memory."
    del lease["servers"]
    assert api.member.get("/leases").json["leases"] == [lease]


def test_an_owner_sees_that_a_reservation_is_at_risk_and_no_host(api):
    start = iso_time(api.ledger.clock() + 86_400)
    lease_id = submitted(api.member, start=start)["id"]
    foresee(api, {lease_id: Estimate()})
    change(api, lease_id, state=LeaseState.RESERVED)
    lease = shown(api, lease_id)
    assert (lease["expected_start"], lease["firm"]) == (start, True)
    change(api, lease_id, fault=Fault(message="Its host failed.", detail="host-1", at=0))
    lease = shown(api, lease_id)
    assert (lease["at_risk"], lease["firm"], lease["reason"]) == (True, False, "Its host failed.")
    assert "host-1" not in str(lease)


def test_a_running_lease_shows_its_end_and_a_planned_preemption(api):
    lease_id = submitted(api.member, duration=60, preemptible="yes")["id"]
    eviction = Eviction(begin_at=NOON - 10, done_by=NOON, suspend=True)
    change(api, lease_id, state=LeaseState.RUNNING, ends_at=NOON, eviction=eviction)
    lease = shown(api, lease_id)
    assert lease["expected_end"] == lease["ends_at"] == "2030-01-01T12:00:00Z"
    assert lease["preempted_at"] == "2030-01-01T11:59:50Z"


def test_cancelling_is_no_way_round_a_lock(api):
    lease = submitted(api.member)
    api.admin.post(f"/servers/{lease['servers'][0]}/action", {"lock": None}, expect=202)
    assert "locked" in api.member.delete(f"/leases/{lease['id']}", expect=409).message
    api.admin.delete(f"/leases/{lease['id']}", expect=204)
