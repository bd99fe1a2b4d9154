"""Policy files that were an OpenStack service's allow no more than they did there."""

import pytest
import yaml

from conductor.api import policy as command
from conductor.api.policy_files import read_overrides
from conductor.policy import ANY, DEFAULTS, PUBLIC, Policy, Service
from hostler.conf import defaults
from hostler.model.errors import ConfigError
from hostler.model.identity import Caller
from tests.support.accounts import (
    CHEAP_HASHES,
    V3,
    client_from,
    grant_path,
    new_project,
    new_user,
    password_body,
)
from tests.support.api import FLAVOR, PROJECT
from tests.unit.conductor.api.image.uploads import id_of, upload

N = "os_compute_api:"
SHOW, DELETE, HOSTS = f"{N}servers:show", f"{N}servers:delete", f"{N}os-hypervisors:list"
VOLUMES = f"{N}os-volumes-attachments:swap"
MEMBER, ADMIN = "member reader", "admin manager member reader"


@pytest.fixture
def options(tmp_path):
    def write(**files):
        for option, rules in files.items():
            (tmp_path / option).write_text(yaml.safe_dump(rules, sort_keys=False))
        return {option: str(tmp_path / option) for option in files}

    return write


@pytest.fixture
def read(options):
    return lambda **files: read_overrides(defaults(oslo_policy=options(**files)))


@pytest.fixture
def decider(read):
    """Decides for the user `me` of the project `mine`."""

    def load(**files):
        policy = Policy(read(**files).checks)
        return lambda roles, rule, project="mine", user="me": policy.allows(
            Caller("me", "mine", frozenset(roles.split()), ""), rule, project, user
        )

    return load


def test_an_open_rule_of_novas_stays_within_the_project(make_api, options, monkeypatch, caplog):
    monkeypatch.setattr(*CHEAP_HASHES)
    rules = {
        "admin_or_janitor": "is_admin:True or role:janitor",
        SHOW: "",
        DELETE: "rule:admin_or_janitor",
        HOSTS: "",
        f"{N}os-server-groups:create": "rule:admin_api",
        VOLUMES: "rule:admin_or_owner",
        "dnspanel:edit": "rule:project_member_or_admin",
    }
    api = make_api(oslo_policy=options(policy_file=rules))
    api.admin.post(f"{V3}/roles", {"role": {"name": "janitor"}}, expect=201)
    server = f"/servers/{api.member.boot()}"
    stranger = new_user(api, "ann", new_project(api, "apart"), "janitor")
    stranger.get(server, expect=404)
    stranger.delete(server, expect=404)
    stranger.get("/os-hypervisors", expect=200)
    api.member.delete(server, expect=403)
    body = {"server_group": {"name": "g", "policies": ["affinity"]}}
    api.member.post("/os-server-groups", body, expect=403)
    new_user(api, "bob", PROJECT, "janitor").delete(server, expect=204)
    assert caplog.text.count(f"guard nothing that Hostler serves: {VOLUMES}, dnspanel:edit.") == 1


def test_novas_admins_are_not_glances(make_api, options, monkeypatch):
    monkeypatch.setattr(*CHEAP_HASHES)
    rules = {"context_is_admin": "role:admin or role:ops"}
    api = make_api(oslo_policy=options(nova_policy_file=rules))
    api.admin.post(f"{V3}/roles", {"role": {"name": "ops"}}, expect=201)
    image = id_of(upload(api.member, b"[]" * 512))
    other = new_project(api, "apart")
    api.admin.put(grant_path(other, new_user(api, "ann", other).user_id, "ops"), expect=204)
    ops = client_from(api.app, password_body("ann", "secret", other))
    ops.get("/os-hypervisors", expect=200)
    ops.post(f"{V3}/projects", {"project": {"name": "more"}}, expect=403)
    ops.get(f"/image/v2/images/{image}", expect=404)
    boot = {"server": {"name": "a", "flavorRef": FLAVOR.id, "imageRef": image}}
    assert "could not be found" in ops.post("/servers", boot, expect=400).message
    api.admin.post("/servers", boot, expect=202)


def test_the_rule_for_naming_a_network_is_checked(make_api, options):
    rules = {f"{N}servers:create:attach_network": "rule:admin_api"}
    api = make_api(oslo_policy=options(policy_file=rules), **{"network.lab": {}})
    (network,) = api.admin.get("/os-networks").json["networks"]
    assert api.member.boot(networks="none")
    for networks in ("auto", [{"uuid": network["id"]}]):
        with pytest.raises(AssertionError, match="attach_network"):
            api.member.boot(networks=networks)


@pytest.mark.parametrize(
    ("rules", "allowed", "refused"),
    [
        ({DELETE: "is_admin:False"}, (MEMBER, DELETE), (ADMIN, DELETE)),
        ({DELETE: "rule:admin_or_owner"}, ("x", DELETE), ("x", DELETE, "theirs")),
        ({SHOW: ""}, ("x", SHOW), (MEMBER, SHOW, "theirs")),
        ({"project_member_api": "role:ci"}, ("ci", DELETE), (MEMBER, DELETE)),
        ({"project_member_api": "role:ci"}, (MEMBER, "add_image"), ("ci", "add_image")),
        ({"admin_api": "role:root"}, (f"{ADMIN} root", HOSTS), (ADMIN, HOSTS)),
        ({"admin_or_owner": "role:ci"}, (f"{MEMBER} ci", DELETE), (MEMBER, DELETE)),
        ({f"{N}os-hypervisors": "role:ops"}, ("ops", HOSTS), (ADMIN, HOSTS)),
        ({f"{N}os-hypervisors": "role:ops", HOSTS: "@"}, ("x", HOSTS), ("x", f"{HOSTS}-detail")),
        (
            {f"{N}os-keypairs": "role:ci"},
            (f"{MEMBER} ci", f"{N}os-keypairs:create"),
            (MEMBER, f"{N}os-keypairs:create"),
        ),
        (
            {"context_is_admin": "role:admin or role:ops", HOSTS: "rule:admin_api"},
            ("ops", HOSTS),
            ("ops", "identity:create_user"),
        ),
        (
            {"context_is_admin": "role:root", HOSTS: "rule:admin_api"},
            ("root", HOSTS),
            (ADMIN, "identity:create_user"),
        ),
        # Glance's
        ({"delete_image": ""}, ("x", "delete_image"), (MEMBER, "delete_image", "theirs")),
        ({"default": "role:ci", "get_image": ""}, ("x", "get_image"), (MEMBER, "add_image")),
        (
            {"get_image": "project_id:%(owner)s or 'public':%(visibility)s"},
            ("x", "get_image"),
            ("x", "get_image", "theirs"),
        ),
        ({"get_members": ""}, ("x", "get_members"), (MEMBER, "get_members", "theirs")),
        (
            {"modify_member": "role:member and project_id:%(member_id)s"},
            (MEMBER, "modify_member"),
            (MEMBER, "modify_member", "theirs"),
        ),
        # Keystone's
        (
            {"admin_required": "role:root or is_admin:1"},
            ("root", "identity:create_user"),
            (ADMIN, "identity:create_user"),
        ),
        ({"admin_required": "role:root"}, (ADMIN, HOSTS), ("root", HOSTS)),
        (
            {"identity:get_user": "rule:admin_or_owner"},
            ("x", "identity:get_user"),
            (MEMBER, "identity:get_user", "mine", "colleague"),
        ),
        (
            {"identity:create_role": "rule:admin_or_owner or project_id:%(project_id)s"},
            (ADMIN, "identity:create_role"),
            (MEMBER, "identity:create_role"),
        ),
        (
            {"identity:list_users": "rule:admin_required or (role:reader and system_scope:all)"},
            (ADMIN, "identity:list_users"),
            (MEMBER, "identity:list_users"),
        ),
    ],
)
def test_what_a_borrowed_rule_means(decider, rules, allowed, refused):
    allows = decider(policy_file=rules)
    assert (allows(*allowed), allows(*refused)) == (True, False)


def test_three_files_keep_their_own_words(decider):
    allows = decider(
        nova_policy_file={"helper": "role:a", DELETE: "rule:helper"},
        glance_policy_file={"helper": "role:b", "add_image": "rule:helper"},
        keystone_policy_file={"helper": "role:c", "identity:list_users": "rule:helper"},
        policy_file={f"{N}hostler:fleet": "role:d"},
    )
    rules = (DELETE, "add_image", "identity:list_users", f"{N}hostler:fleet")
    assert [[role for role in "abcd" if allows(role, rule)] for rule in rules] == [
        [*"a"],
        [*"b"],
        [*"c"],
        [*"d"],
    ]


@pytest.mark.parametrize(
    ("rules", "allowed", "refused"),
    [
        ({"get_port": ""}, ("x", "get_port"), (MEMBER, "get_port", "theirs")),
        (
            {"context_is_admin": "role:netops"},
            ("netops", "create_network:shared"),
            ("netops", HOSTS),
        ),
        (
            {
                "get_network": "rule:admin_or_owner or rule:shared",
                "shared": "field:networks:shared=True",
            },
            ("x", "get_network"),
            ("x", "get_network", "theirs"),
        ),
        (
            {"owner": "tenant_id:%(tenant_id)s", "update_port": "rule:owner and role:a"},
            ("a", "update_port"),
            (MEMBER, "update_port"),
        ),
        (
            dict.fromkeys(("create_subnet", "delete_port"), "rule:network_owner"),
            ("x", "create_subnet"),
            (MEMBER, "delete_port"),
        ),
        (
            {"create_port": "role:a and rule:network_owner or role:a and rule:shared"},
            ("a", "create_port"),
            (MEMBER, "create_port"),
        ),
        ({"admin_only": "role:root"}, (f"{ADMIN} root", "update_quota"), (ADMIN, "update_quota")),
        ({"update_ports_tags": "role:a"}, ("a", "update_port:tags"), (MEMBER, "update_port:tags")),
        (
            {"create_port:fixed_ips": "rule:admin_only"},
            (MEMBER, "create_port"),
            (MEMBER, "create_port:fixed_ips:ip_address"),
        ),
        (
            {"create_rbac_policy:target_tenant": "not field:rbac_policy:target_tenant=*"},
            (MEMBER, "create_rbac_policy"),
            (MEMBER, "create_rbac_policy:target_tenant"),
        ),
        (
            {"create_rbac_policy:target_tenant": "rule:admin_only", "get_trunk": ""},
            (ADMIN, "create_rbac_policy"),
            (MEMBER, "create_rbac_policy"),
        ),
    ],
)
def test_a_file_of_neutrons_means_what_it_did_there(decider, rules, allowed, refused):
    allows = decider(neutron_policy_file=rules)
    assert allows(*allowed)
    assert not allows(*refused)


def test_a_helper_with_one_of_neutrons_usual_names_is_the_files_own(decider):
    allows = decider(policy_file={"admin_only": "role:auditor", SHOW: "rule:admin_only"})
    assert allows("auditor", SHOW, "theirs")


def test_files_that_set_nothing_change_nothing(decider):
    plain = decider()
    borrowed = decider(**{f"{service}_policy_file": {} for service in Service})
    for rule in DEFAULTS.keys() - {PUBLIC}:
        for roles in ("", "reader", MEMBER, f"manager {MEMBER}", ADMIN):
            for owner in (("mine", "me"), ("mine", ANY), (ANY, ANY)):
                assert borrowed(roles, rule, *owner) == plain(roles, rule, *owner), (rule, roles)


def test_a_file_in_hostlers_words_may_open_other_projects_and_is_told_so(read, decider):
    rules = {SHOW: "rule:project_reader_or_admin or role:auditor"}
    assert decider(policy_file=rules)("auditor", SHOW, "theirs")
    assert not decider(nova_policy_file=rules)("auditor", SHOW, "theirs")
    (note,) = read(policy_file=rules).notes
    assert f"to more than admins: {SHOW}." in note


@pytest.mark.parametrize(
    ("rules", "problem"),
    [
        ({"servers:delete": "rule:admin_api"}, "there is no rule servers:delete"),
        ({"os_compute_ap:servers:stop": "rule:admin_api"}, f"did you mean {N}servers:stop"),
        ({"nova:servers:delete": "rule:admin_api"}, "there is no rule nova:servers:delete"),
        ({DELETE: "is_admin:false"}, "is not a check"),  # in Nova it never passes
        ({"add_image": "@"}, "add_image is not a rule of Nova's"),
        ({"project_member_api": "rule:project_member_or_admin"}, "make a circle"),
        ({"a": "'public':%(visibility)s", DELETE: "not rule:a"}, "has 'not' beside"),
    ],
)
def test_what_is_still_refused(read, rules, problem):
    with pytest.raises(ConfigError, match=problem):
        read(nova_policy_file=rules)


def test_all_errors_are_shown_at_once(options, tmp_path, capsys):
    rules = {f"{SHOW}n": "", DELETE: "rule:admin_apj", VOLUMES: "", HOSTS: "role:a role:b"}
    path = options(policy_file=rules)["policy_file"]
    (tmp_path / "a.conf").write_text(f"[oslo_policy]\npolicy_file = {path}\n")
    assert command.run([f"--config-dir={tmp_path}"]) == 2
    lines = capsys.readouterr().err.splitlines()
    assert [line.split(", line ")[1][0] for line in lines] == ["1", "2", "4"]
