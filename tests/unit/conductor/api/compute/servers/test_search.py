from urllib.parse import quote

import pytest
import sqlalchemy as sa

from hostler.ledger import flavors, servers
from hostler.ledger.servers import search as server_search
from hostler.model.servers import State, Task
from tests.support import values
from tests.support.api import IMAGE, OTHER_PROJECT, PROJECT


def names(client, query, version="2.96"):
    brief, detail = (
        [
            s["name"]
            for s in client.get(f"{path}?{query}", version=version, expect=200).json["servers"]
        ]
        for path in ("/servers", "/servers/detail")
    )
    assert brief == detail
    return brief


def test_name_patterns_mean_the_same_on_every_database(any_api):
    for name in ("web-1", "Web-2", "my-web", "a%b", "a_b", "a!b", "a[b]", "a*b", "a.b", "é?", "5$"):
        any_api.member.boot(name)
    for pattern, expected in {
        "web": ["web-1", "my-web"],
        "^web": ["web-1"],
        "web$": ["my-web"],
        "^.eb-.$": ["web-1", "Web-2"],
        "m.*b": ["my-web"],
        "%": ["a%b"],
        "_": ["a_b"],
        "!": ["a!b"],
        "^a.b$": ["a%b", "a_b", "a!b", "a*b", "a.b"],
        "a[b]": ["a[b]"],  # its whole name
        r"a\[b": ["a[b]"],
        r"a\*": ["a*b"],
        r"a\.b": ["a.b"],
        r"^.\?$": ["é?"],
        "5$": ["5$"],
        r"^a\.*b$": ["a.b"],
        "^m.*?b$": ["my-web"],
        "(a+)+$": [],
        "^(my-)?web": ["web-1", "my-web"],
        "Web|%": ["Web-2", "a%b"],
        r"\d": ["web-1", "Web-2", "5$"],
        "-[0-9]+$": ["web-1", "Web-2"],
        "(?i)^web": ["web-1", "Web-2"],
        "^[[:upper:]]": ["Web-2"],
    }.items():
        assert names(any_api.member, f"name={quote(pattern)}")[::-1] == expected, pattern


@pytest.mark.parametrize("field", ["name", "hostname", "ip", "key_name", "availability_zone"])
@pytest.mark.parametrize("pattern", ["(", "a\\", "(?=a)", r"(a)\1", r"(\pL{30}){30}"])
def test_a_pattern_that_cannot_be_matched_is_refused(api, field, pattern):
    api.member.boot("a")
    message = api.member.get(f"/servers?{field}={quote(pattern)}", expect=400).message
    assert f"parameter {field}: it must be a regular expression" in message


def test_a_name_that_is_no_pattern_still_finds_its_server(api):
    api.member.boot("c++ (old")
    assert names(api.member, f"name={quote('c++ (old')}") == ["c++ (old"]
    api.stranger.get(f"/servers?name={quote('c++ (old')}", expect=400)


def test_a_page_of_matches_is_filled_from_beyond_the_first_rows(any_api):
    any_api.member.boot("s", max_count=10)
    query, pages = "/servers/detail?name=-(1|2|9)$&limit=2&sort_key=display_name&sort_dir=asc", []
    while query:
        page = any_api.member.get(query, expect=200).json
        pages.append([server["name"] for server in page["servers"]])
        query = page.get("servers_links", [{"href": ""}])[0]["href"].removeprefix(
            "http://cloud.test"
        )
    assert pages == [["s-1", "s-2"], ["s-9"]]


def test_filters(any_api, land):
    api, member = any_api, any_api.member
    decoy = values.flavor(id="10", extra_specs={"id": "1", "x": '{"flavor":{"id":"1"'})
    api.ledger.write(lambda tx: flavors.add(tx, decoy))
    a = land(api, member.boot("a", tags=["x", "y"]), "host-1")
    land(api, member.boot("b", tags=["x"]), "host-2", zone="east", task=Task.REBOOTING)
    member.boot("c", flavorRef="10")
    member.delete(f"/servers/{member.boot('d')}", expect=204)
    api.stranger.boot("e")
    for query, expected in {
        "": "cba",
        "deleted=False": "cba",
        "status=active": "a",
        "status=REBOOT&status=BUILD": "cb",
        "status=BUILD": "c",
        "status=PAUSED": "",
        "vm_state=active": "ba",
        "task_state=rebooting": "b",
        "flavor=1": "ba",
        "flavor=http://cloud.test/compute/flavors/10": "c",
        f"image={IMAGE.id}": "cba",
        "image=1": "",
        f"uuid={a}": "a",
        "hostname=^b": "b",
        "user_id=reader-id": "",
        "availability_zone=east": "b",
        "availability_zone=west": "",
        "availability_zone=eas": "",
        "availability_zone=^(east|nova)$": "ba",
        "reservation_id=^r-": "cba",
        "key_name=.*": "",
        f"uuid={a.upper()}": "a",
        "tags=x,y,x": "a",
        "tags-any=y,x": "ba",
        "not-tags=x,y": "cb",
        "not-tags-any=x,y": "c",
        "changes-since=2001-01-01T00:00:00Z": "dcba",
        "changes-since=2999-01-01": "",
        "changes-before=2001-01-01T00:00:00%2B01:00": "",
        f"project_id={OTHER_PROJECT}": "",
        "limit=0": "",
    }.items():
        assert names(member, query) == list(expected), query
    for query, expected in {
        "all_tenants=0": "",
        "all_tenants": "ecba",
        "all_tenants&status=ACTIVE": "a",
        f"all_tenants=1&tenant_id={PROJECT}": "cba",
        "all_tenants&host=host-2": "b",
        "all_tenants&node=host-[2-9]": "b",
        "all_tenants&deleted=true": "d",
        "all_tenants&status=DELETED": "d",
    }.items():
        assert names(api.admin, query) == list(expected), query


def test_a_large_zone_is_searched_by_server(any_api, land, monkeypatch):
    api, member = any_api, any_api.member
    land(api, member.boot("a"), "host-1")
    land(api, member.boot("b"), "host-2", zone="east")
    member.boot("unplaced")
    monkeypatch.setattr(server_search, "SMALL_ZONE", 0)
    for zone, expected in {"nova": "a", "east": "b", "west": ""}.items():
        assert "".join(names(member, f"availability_zone={zone}")) == expected
    for host, expected in {"host-1": "", "host-2": "b"}.items():
        query = f"all_tenants=1&availability_zone=east&host={host}"
        assert "".join(names(api.admin, query)) == expected


def test_pages_join_up_in_every_order(any_api, land):
    member = any_api.member
    ids = [member.boot(name) for name in "babca"]
    land(any_api, ids[1])
    land(any_api, ids[3], "host-2", state=State.STOPPED)
    for order, expected in {
        "": [4, 3, 2, 1, 0],
        "sort_dir=asc": [0, 1, 2, 3, 4],
        "sort_key=display_name&sort_dir=asc": [4, 1, 2, 0, 3],
        "sort_key=display_name&sort_key=created_at&sort_dir=desc&sort_dir=asc": [3, 0, 2, 1, 4],
        "sort_key=launched_at": [3, 1, 4, 2, 0],
        "sort_key=host&sort_dir=asc": [4, 2, 0, 1, 3],
        "sort_key=task_state&sort_key=vm_state&sort_dir=asc": [1, 3, 4, 2, 0],
    }.items():
        seen, path = [], f"/servers?all_tenants&limit=2&{order}"
        while path:
            page = any_api.admin.get(path, expect=200).json
            seen += [ids.index(server["id"]) for server in page["servers"]]
            links = page.get("servers_links")
            path = links and links[0]["href"].removeprefix("http://cloud.test")
        assert seen == expected, order


def test_a_marker_outlives_its_server_and_stays_in_its_project(api):
    api.member.boot("older")
    marker = api.member.boot()
    api.member.delete(f"/servers/{marker}", expect=204)
    assert names(api.member, f"marker={marker}") == ["older"]
    api.stranger.get(f"/servers?marker={marker}", expect=400)


def test_bad_queries_are_named(api):
    for query in (
        *("limit=-1", "limit=x", f"limit={10**30}", "marker=x", "status=x", "sort_key=x"),
        *("sort_dir=up", "changes-since=x", "deleted=maybe", "colour=1", "name=*a"),
        "changes-since=2002-01-01&changes-before=2001-01-01",
    ):
        message = api.admin.get(f"/servers?{query}", version="2.96", expect=400).message
        assert query.partition("=")[0] in message
    assert names(api.admin, "status=x", version="2.37") == []


@pytest.mark.parametrize(
    "query", ["all_tenants", "host=a", "node=a", "sort_key=host", "deleted=1", "status=DELETED"]
)
def test_some_filters_are_for_admins(api, query):
    api.member.get(f"/servers?{query}", expect=403)


@pytest.mark.parametrize(
    "query",
    ["limit=5", "name=vm&status=BUILD", "all_tenants&limit=5", "reservation_id=r-x", "host=a"],
)
def test_the_work_of_a_page_does_not_grow_with_the_ledger(api, query):
    steps = []
    sa.event.listen(
        api.ledger.database.engine,
        "checkout",
        lambda connection, *_: connection.set_progress_handler(lambda: steps.append(1), 1),
    )

    def steps_after_adding(count):
        built = {"project_id": api.admin.project_id, "state": State.ACTIVE, "task": None}
        api.ledger.write(lambda tx: servers.add(tx, [values.server(**built) for _ in range(count)]))
        steps.clear()
        api.admin.get(f"/servers?{query}", expect=200)
        return len(steps)

    assert steps_after_adding(10) >= steps_after_adding(300) > 0
