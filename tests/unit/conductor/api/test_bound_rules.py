"""A narrowed rule also binds the other routes that can do the same."""

import pytest
import yaml

from hostler.model.plans import Proposal
from tests.support.accounts import CHEAP_HASHES, new_user
from tests.support.api import FLAVOR, IMAGE, PROJECT
from tests.unit.conductor.api.compute.servers import moving

OWNER = "user_id:%(user_id)s"
REBUILD = {"rebuild": {"imageRef": IMAGE.id}}


@pytest.fixture
def under(make_api, tmp_path, monkeypatch):
    """Gives the API under these overrides, and a colleague of its member."""
    monkeypatch.setattr(*CHEAP_HASHES)

    def start(overrides):
        named = {f"os_compute_api:{name}": check for name, check in overrides.items()}
        (tmp_path / "policy.yaml").write_text(yaml.safe_dump(named))
        api = make_api(oslo_policy={"policy_file": str(tmp_path / "policy.yaml")})
        moving.add_hosts(api, "a", "b")
        return api, new_user(api, "bob", PROJECT)

    return start


def action(server_id):
    return f"/servers/{server_id}/action"


def new_lease(client):
    body = {"lease": {"name": "a", "image": IMAGE.id, "flavor": FLAVOR.id}}
    return client.post("/leases", body).json["lease"]["id"]


def test_whatever_destroys_a_server_or_its_disk_is_bound_by_the_delete_rule(under):
    api, colleague = under({"servers:delete": f"{OWNER} or rule:context_is_admin"})
    for method, path, body in (
        ("POST", action(moving.running(api, "a").id), {"forceDelete": None}),
        ("POST", action(moving.running(api, "a").id), REBUILD),
        ("POST", action(moving.resized(api, "a", "b").server_id), {"revertResize": None}),
        ("DELETE", f"/leases/{new_lease(api.member)}", None),
    ):
        colleague.request(method, path, body, expect=403)
        assert api.member.request(method, path, body).status in (202, 204)
    colleague.post(action(moving.running(api, "a").id), {"os-stop": None}, expect=202)


def test_only_those_who_may_delete_a_server_let_fencing_discard_its_disk(under):
    api, colleague = under({"servers:delete": OWNER})
    item = {"hostler:recover": "fresh-disk"}
    for method, below, body in (
        ("POST", "", {"metadata": item}),
        ("PUT", "", {"metadata": item}),
        ("PUT", "/hostler:recover", {"meta": item}),
    ):
        path = f"/servers/{moving.running(api, 'a').id}/metadata"
        colleague.request(method, path + below, body, expect=403)
        api.member.request(method, path + below, body, expect=200)
        colleague.post(path, {"metadata": {"a": "b"}}, expect=200)


def test_an_admin_whom_it_binds_neither_evacuates_nor_loses_disks(under):
    api, _ = under({"servers:delete": OWNER})
    moving.add_hosts(api, "lost", forced_down=True)
    evacuate = action(moving.running(api, "lost").id)
    api.admin.post(evacuate, {"evacuate": {}}, version="2.96", expect=403)
    api.dispatcher.scheduler.propose = lambda _: Proposal()
    drain = {"host": "lost", "dry_run": True}
    api.admin.post("/hostler/drain", drain | {"lose_disks": True}, expect=403)
    api.admin.post("/hostler/drain", drain, expect=200)


def test_the_file_may_say_otherwise(under):
    api, colleague = under({"servers:delete": OWNER, "servers:rebuild": "role:member"})
    colleague.post(action(moving.running(api, "a").id), REBUILD, expect=202)


def test_a_wider_delete_rule_opens_no_other_route(under):
    api, _ = under({"servers:delete": "role:reader"})
    server_id = moving.running(api, "a").id
    api.reader.post(action(server_id), REBUILD, expect=403)
    api.reader.delete(f"/servers/{server_id}", expect=204)


@pytest.mark.parametrize(
    ("rule", "method", "path", "body"),
    [
        ("server-metadata:delete", "PUT", "/servers/{}/metadata", {"metadata": {}}),
        ("server-metadata:update", "POST", "/servers/{}/metadata", {"metadata": {"a": "b"}}),
        ("os-server-tags:update", "PUT", "/servers/{}/tags", {"tags": ["a"]}),
        ("os-server-tags:delete", "DELETE", "/servers/{}/tags", None),
        ("servers:index", "GET", "/servers/detail", None),
        ("os-quota-sets:show", "GET", f"/os-quota-sets/{PROJECT}/detail", None),
        ("os-quota-sets:update", "DELETE", f"/os-quota-sets/{PROJECT}", None),
        ("os-services:update", "PUT", "/os-hosts/a", {"status": "disable"}),
    ],
)
def test_a_closed_rule_has_no_second_route(under, rule, method, path, body):
    api, _ = under({rule: "!"})
    path = path.format(moving.running(api, "a").id)
    api.admin.request(method, path, body, version="2.40", expect=403)


def test_a_list_hides_what_the_show_rule_hides(under):
    shows = ("servers:show", "os-server-groups:show", "hostler:leases:show")
    api, colleague = under(dict.fromkeys(shows, f"{OWNER} or rule:context_is_admin"))
    new_lease(api.member)
    api.member.post("/os-server-groups", {"server_group": {"name": "g", "policies": ["affinity"]}})
    for path in "/servers", "/servers/detail?user_id=member-id", "/os-server-groups", "/leases":
        seen = (client.get(path, version="2.96").json for client in (api.member, colleague))
        assert [len(next(iter(each.values()))) for each in seen] == [1, 0], path


def test_a_rule_for_owners_opens_nothing_of_another_project(make_api, tmp_path):
    rules = dict.fromkeys(("delete_image", "os_compute_api:os-quota-sets:show"), OWNER)
    (tmp_path / "policy.yaml").write_text(yaml.safe_dump(rules))
    api = make_api(oslo_policy={"policy_file": str(tmp_path / "policy.yaml")})
    api.stranger.delete(f"/image/v2/images/{IMAGE.id}", expect=403)
    api.stranger.get(f"/os-quota-sets/{PROJECT}", expect=403)
    api.member.get(f"/os-quota-sets/{PROJECT}", expect=200)
