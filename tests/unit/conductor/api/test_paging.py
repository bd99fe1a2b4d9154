"""A page of any list is bounded in bytes, and its links lead to all the rest."""

import json

import pytest

from conductor.api.framework import paging
from hostler.ledger import flavors, identity, keypairs
from hostler.ledger.servers import events
from hostler.model.identity import Project, User
from hostler.model.keypairs import KeyPair, KeyType
from hostler.model.servers import Action, ActionEvent
from tests.support import values
from tests.support.api import OTHER_PROJECT

MOST_BYTES = 2500


def walk(client, path, key, version=None):
    """Each page, following links as the SDK does."""
    while path:
        body = client.get(path, version=version, expect=200).json
        yield body[key]
        links = body.get(f"{key}_links") or body.get("links")
        path = links[0]["href"] if isinstance(links, list) else body.get("next")
        path = path and path.removeprefix("http://cloud.test")
        path = f"/image{path}" if path and path.startswith("/v2/") else path


def servers(api):
    api.member.boot(max_count=10)


def images(api):
    for number in range(9):
        api.member.post("/image/v2/images", {"name": f"i{number}"}, expect=201)


def groups(api):
    for _ in range(10):
        group = {"name": "g" * 255, "policies": ["affinity"]}
        api.member.post("/os-server-groups", {"server_group": group}, expect=200)


def more_flavors(api):
    with api.ledger.transaction() as tx:
        for number in range(9):
            flavors.add(tx, values.flavor(id=f"f{number}", name=f"f{number}"))


def keys(api):
    alike = {"type": KeyType.SSH, "public_key": "k" * 400, "fingerprint": "", "created_at": 0}
    with api.ledger.transaction() as tx:
        for name in "aBcDeFgHiJ":
            keypairs.add(tx, KeyPair(user_id="member-id", name=name, **alike))


def users(api):
    with api.ledger.transaction() as tx:
        for number in range(6):
            identity.add_user(tx, User(id=f"u{number}", name=f"u{number}", description="d" * 500))


def projects(api):
    with api.ledger.transaction() as tx:
        for number in range(7):
            identity.add_project(tx, Project(id=f"p{number}", name=f"p{number}" * 100))


def grants(api):
    """Most of this list is the roles that those of `ACCOUNTS` imply."""
    api.ledger.write(lambda tx: identity.grant(tx, "reader-id", OTHER_PROJECT, "member"))


def actions(api):
    server = api.member.boot()
    with api.ledger.transaction() as tx:
        alike = {"server_id": server, "user_id": "u" * 64, "started_at": 1, "action": Action.REBOOT}
        events.add(tx, (ActionEvent(request_id=f"req-{n:060}", **alike) for n in range(9)))
    return server


def aggregates(api):
    for number in range(10):
        api.admin.post("/os-aggregates", {"aggregate": {"name": str(number) * 255}}, expect=200)


@pytest.mark.parametrize(
    ("make", "who", "path", "key", "version"),
    [
        (servers, "member", "/servers", "servers", None),
        (servers, "member", "/servers/detail?sort_key=display_name", "servers", "2.96"),
        (images, "member", "/image/v2/images", "images", None),
        (images, "member", "/image/v2/images?sort=size:asc,visibility,updated_at", "images", None),
        (groups, "member", "/os-server-groups", "server_groups", None),
        (more_flavors, "member", "/flavors/detail", "flavors", None),
        (keys, "member", "/os-keypairs", "keypairs", "2.1"),
        (keys, "member", "/os-keypairs", "keypairs", "2.35"),
        (users, "admin", "/identity/v3/users", "users", None),
        (projects, "admin", "/identity/v3/projects?enabled=true", "projects", None),
        (grants, "admin", "/identity/v3/role_assignments?effective", "role_assignments", None),
        (actions, "member", "/servers/{}/os-instance-actions", "instanceActions", "2.1"),
        (actions, "member", "/servers/{}/os-instance-actions", "instanceActions", "2.58"),
        (aggregates, "admin", "/os-aggregates", "aggregates", "2.96"),
    ],
)
def test_a_long_list_comes_whole_in_bounded_pages(
    any_api, monkeypatch, make, who, path, key, version
):
    path = path.format(make(any_api))
    client = getattr(any_api, who)
    (whole,) = walk(client, path, key, version)
    monkeypatch.setattr(paging, "MOST_PAGE_BYTES", MOST_BYTES)
    monkeypatch.setattr("conductor.context.ROWS_AT_ONCE", 3)
    monkeypatch.setattr("conductor.hosts.operations.ROWS_AT_ONCE", 3)
    pages = list(walk(client, path, key, version))
    assert len(whole) >= 10 and len(pages) > 1
    assert [item for page in pages for item in page] == whole
    assert all(len(json.dumps(page, separators=",:")) <= MOST_BYTES + 1 for page in pages)


def test_groups_past_the_most_on_a_page_are_linked_to(api):
    groups(api)
    api.conf.set_override("max_limit", 4, "api")
    assert [len(p) for p in walk(api.member, "/os-server-groups", "server_groups")] == [4, 4, 2]
