import pytest

from conductor.networking import security_group_rules
from tests.support.api import OTHER_PROJECT, PROJECT
from tests.support.costs import steps_of
from tests.unit.conductor.api.network.addressing import (
    V2,
    body_of,
    delete,
    new_network,
    new_port,
    refusal,
)
from tests.unit.conductor.api.network.routing import GROUPS, RULES, add_rule, error, new_group

SSH = {"protocol": "tcp", "port_range_min": 22, "port_range_max": 22}
V6 = {"ethertype": "IPv6"}


@pytest.fixture
def group(api):
    return new_group(api.member)


def path(group):
    return f"{GROUPS}/{group['id']}"


def default_of(client):
    (found,) = body_of(client.get(f"{GROUPS}?name=default"))
    return found


def rules_of(client, group):
    rules = body_of(client.get(path(group)))["security_group_rules"]
    assert {(rule["protocol"], rule["remote_ip_prefix"]) for rule in rules} == {(None, None)}
    return sorted((r["direction"], r["ethertype"], r["remote_group_id"]) for r in rules)


def ports(least, most, protocol="tcp"):
    return {"protocol": protocol, "port_range_min": least, "port_range_max": most}


def test_all_groups_let_all_out_and_only_the_default_lets_its_own_members_in(api, group):
    default, out = default_of(api.reader), [("egress", "IPv4", None), ("egress", "IPv6", None)]
    members = [("ingress", "IPv4", default["id"]), ("ingress", "IPv6", default["id"])]
    assert rules_of(api.member, group) == out
    assert rules_of(api.member, default) == out + members
    assert default_of(api.member) == default != default_of(api.stranger)


def test_a_list_makes_no_default_group_if_it_is_refused_or_of_an_unseen_project(api):
    assert body_of(api.member.get(f"{GROUPS}?project_id={OTHER_PROJECT}")) == []
    assert body_of(api.admin.get(f"{GROUPS}?project_id=no-such")) == []
    for groups in GROUPS, "/os-security-groups":
        api.stranger.get(f"{groups}?limit=many", expect=400)
    api.admin.get(f"{GROUPS}?project_id={PROJECT}")
    owners = {each["project_id"] for each in body_of(api.admin.get(GROUPS))}
    assert owners == {PROJECT, api.admin.project_id}


def test_the_default_group_keeps_its_name_and_only_an_admin_deletes_it(api, group):
    def rename(which, name):
        return api.member.put(path(which), {"security_group": {"name": name}})

    default = default_of(api.member)
    assert error(rename(default, "mine")) == (409, "SecurityGroupCannotUpdateDefault")
    assert rename(default, "default").status == 200
    assert rename(group, "Default").status == 409
    api.member.post(GROUPS, {"security_group": {"name": "default"}}, expect=409)
    assert error(api.member.delete(path(default))) == (409, "SecurityGroupCannotRemoveDefault")
    api.admin.delete(path(default), expect=204)
    assert len(rules_of(api.member, default_of(api.member))) == 4


def test_a_stateless_group_is_refused_by_name(api):
    assert new_group(api.member, stateful=True)["stateful"] is True
    reply = api.member.post(GROUPS, {"security_group": {"stateful": False}})
    assert reply.status == 400
    assert "stateful" in reply.message and "stateless" in reply.message


def test_a_group_goes_once_no_port_has_it_and_takes_the_rules_that_name_it(any_api):
    member = any_api.member
    group, other = new_group(member), new_group(member, "other")
    for each in group, other:
        body_of(add_rule(member, each, remote_group_id=group["id"]))
    port = new_port(member, new_network(member), security_groups=[group["id"]])
    assert error(member.delete(path(group))) == (409, "SecurityGroupInUse")
    delete(member, "port", port)
    member.delete(path(group), expect=204)
    left = body_of(member.get(path(other)))
    assert left["revision_number"] == 3
    assert body_of(member.get(RULES)) == left["security_group_rules"]
    assert [rule["direction"] for rule in left["security_group_rules"]] == ["egress"] * 2
    usage = member.network("GET", f"/quotas/{PROJECT}/details")["quota"]
    assert (usage["security_group"]["used"], usage["security_group_rule"]["used"]) == (1, 2)


def test_a_rule_is_shown_as_it_was_given(api, group):
    for given in (
        SSH | {"remote_ip_prefix": "10.2.3.124/24"},
        ports(1, 65535, "132"),
        ports(0, 0, "icmp"),
        ports(128, None, "icmp") | V6,
        {"protocol": "vrrp", "direction": "egress", "description": "keepalived"},
    ):
        assert body_of(add_rule(api.member, group, **given)).items() >= given.items()
    rule = body_of(add_rule(api.member, group, protocol=17, remote_ip_prefix="10.2.3.124/24"))
    assert (rule["protocol"], rule["normalized_cidr"]) == ("17", "10.2.3.0/24")


def test_a_bad_rule_is_refused_with_its_cause(api, group):
    for given, cause in (
        ({"protocol": "tcpp"}, "protocol"),
        ({"protocol": 256}, "protocol"),
        ({"protocol": "ipv6-icmp"}, "Invalid ethertype IPv4"),
        ({"protocol": "44"}, "Invalid ethertype IPv4"),
        (ports(0, 80), "Invalid value for port 0"),
        (ports(80, 65536), "Invalid value for port 65536"),
        (ports(80, 79), "port_range_min must be <= port_range_max"),
        (ports(80, None), "both ends"),
        (ports(80, 80, None), "needs the protocol"),
        (ports(80, 80, "dccp"), "needs the protocol"),
        (ports(256, 0, "icmp"), "ICMP type"),
        (ports(8, -1, "icmp"), "ICMP code"),
        (ports(None, 0, "icmp"), "is missing"),
        ({"remote_ip_prefix": "10.0.0.0/8 || 1"}, "remote_ip_prefix"),
        ({"remote_ip_prefix": "fe80::%eth0/64"} | V6, "remote_ip_prefix"),
        ({"remote_ip_prefix": "::/0"}, "Conflicting value ethertype"),
        ({"remote_ip_prefix": "0.0.0.0/0"} | V6, "Conflicting value ethertype"),
        ({"remote_ip_prefix": "10.0.0.0/8", "remote_group_id": group["id"]}, "Only one of"),
        ({"remote_address_group_id": "x"}, "no address groups"),
    ):
        reply = add_rule(api.member, group, **given)
        assert reply.status == 400 and cause in reply.message, given


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (SSH, SSH | {"protocol": 6, "remote_ip_prefix": "0.0.0.0/0", "description": "again"}),
        ({"protocol": "UDP"}, ports(1, 65535, "udp")),
        ({"protocol": "icmp"} | V6, {"protocol": "58", "ethertype": "ipv6"}),
        ({"remote_ip_prefix": "10.0.0.9/8"}, {"remote_ip_prefix": "10.0.0.0/8", "protocol": "any"}),
    ],
)
def test_a_duplicate_is_known_however_it_is_written(api, group, first, second):
    common = {"security_group_id": group["id"], "direction": "ingress"}
    both = api.member.post(RULES, {"security_group_rules": [common | first, common | second]})
    assert error(both) == (409, "DuplicateSecurityGroupRuleInPost")
    stored = body_of(add_rule(api.member, group, **first))
    again = add_rule(api.member, group, **second)
    assert error(again) == (409, "SecurityGroupRuleExists")
    assert stored["id"] in again.message
    assert add_rule(api.member, new_group(api.member), **second).status == 201


def test_a_rule_stays_within_its_groups_project(api, group):
    theirs = new_group(api.stranger)
    assert add_rule(api.member, theirs).status == 404
    assert add_rule(api.member, group, remote_group_id=theirs["id"]).status == 404
    assert add_rule(api.admin, group, remote_group_id=theirs["id"]).status == 400
    assert body_of(add_rule(api.admin, group))["project_id"] == PROJECT


def test_rules_count_against_the_quota_of_their_groups_project(api, group):
    api.admin.put(f"{V2}/quotas/{PROJECT}", {"quota": {"security_group_rule": 3}}, expect=200)
    assert error(api.member.post(GROUPS, {"security_group": {}})) == (409, "OverQuota")
    assert add_rule(api.member, group, **SSH).status == 201
    for client in api.member, api.admin:
        assert error(add_rule(client, group)) == (409, "OverQuota")


def test_a_group_has_a_limit_of_rules(api, group, monkeypatch):
    monkeypatch.setattr(security_group_rules, "MOST_RULES", 3)
    assert add_rule(api.member, group, **SSH).status == 201
    assert refusal(add_rule(api.member, group)) == "409 A security group may have at most 3 rules."


def test_changing_a_rule_costs_the_same_however_many_ports_its_group_has(api, group):
    port = {"network_id": new_network(api.member)["id"], "security_groups": [group["id"]]}
    costs = []
    for count in 1, 300:
        api.member.post(f"{V2}/ports", {"ports": [port] * count}, expect=201)
        with steps_of(api.ledger) as steps:
            rule = body_of(add_rule(api.member, group, remote_group_id=group["id"]))
            api.member.delete(f"{RULES}/{rule['id']}", expect=204)
            api.member.delete(path(group), expect=409)
        costs.append(len(steps))
    assert 0 < costs[1] < 1.1 * costs[0]


def test_a_rule_cannot_be_of_another_project_than_its_group(api, group):
    reply = add_rule(api.admin, group, project_id=OTHER_PROJECT)
    assert (reply.status, "project_id" in reply.message) == (400, True)
    assert body_of(add_rule(api.admin, group))["project_id"] == PROJECT
