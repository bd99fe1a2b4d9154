"""Who may do what. Each rule is defined beside the route or the operation that it guards.

The rules' names are Nova's, Keystone's, Glance's and Neutron's.
"""

import re
from collections.abc import Callable, Mapping
from enum import StrEnum
from functools import lru_cache

from oslo_config import cfg
from oslo_policy import policy

from hostler.model.identity import Caller

DEFAULTS: dict[str, str] = {}  # it is whole once `conductor.api.routes` is imported

ADMIN = "rule:context_is_admin"
MANAGER = "rule:project_manager_or_admin"
MEMBER = "rule:project_member_or_admin"
READER = "rule:project_reader_or_admin"
ANY_READER = "role:reader"
SELF = "user_id:%(user_id)s"
OWN_PROJECT = "project_id:%(project_id)s"

ANY = "*"  # as the owner of a thing: some project or user other than the caller's


class Service(StrEnum):
    """The part of OpenStack whose API a rule guards."""

    NOVA = "nova"
    GLANCE = "glance"
    KEYSTONE = "keystone"
    NEUTRON = "neutron"


# Glance's rules also begin with a verb, but none goes on with one of these.
_OF_NEUTRON = re.compile(
    r"[a-z]+_(network|subnet|port|router|extraroutes|floatingip|security_group|rbac_policy|quota"
    r"|auto_allocated_topology|extension|service_provider)"
)


def service_of(rule: str) -> Service:
    if rule.startswith("identity:"):
        return Service.KEYSTONE
    if _OF_NEUTRON.match(rule):
        return Service.NEUTRON
    return Service.NOVA if ":" in rule else Service.GLANCE


def define(name: str, default: str) -> str:
    """It returns the name, for a route or a check to use."""
    if DEFAULTS.setdefault(name, default) != default:
        raise ValueError(f"the policy rule {name} has two defaults")
    return name


def family(prefix: str) -> Callable[[str, str], str]:
    """A `define` for the rules whose names begin alike."""
    return lambda name, default: define(f"{prefix}:{name}", default)


def bound_by(check: str, *names: str) -> str:
    """For a route that can do what those rules guard, so that narrowing them narrows it too."""
    return " and ".join([check, *(f"rule:os_compute_api:{name}" for name in names)])


PUBLIC = define("public", "@")  # the one rule that needs no token
IS_ADMIN = define("context_is_admin", "role:admin")
for _role in ("manager", "member", "reader"):
    define(f"project_{_role}_or_admin", f"(role:{_role} and {OWN_PROJECT}) or {ADMIN}")

# Keystone's `target` has a user or a project only if the request is about one, as these are.
_ABOUT_A_USER = re.compile(
    r"identity:((get|update|delete)_user|list_user_projects|list_groups_for_user|change_password"
    r"|(validate|check|revoke)_token|\w+_(application_credential|access_rule)s?)"
)
_ABOUT_A_PROJECT = re.compile(
    r"identity:((get|update|delete)_project|\w+_project_tags?|\w+_grants?)"
)
# These of Neutron's are asked about the owner of the network or of the group, and others are not.
_ABOUT_A_PARENT = {
    "network:project_id": re.compile(r"\w+_subnet(:.+)?|(create|update)_port:(?!tags).+"),
    "security_group:project_id": re.compile(r"\w+_security_group_rule(:.+)?"),
}


class Policy:
    def __init__(self, overrides: Mapping[str, str]) -> None:
        checks = policy.Rules.from_dict({**DEFAULTS, **overrides})
        self._enforcer = policy.Enforcer(cfg.ConfigOpts(), rules=checks, use_conf=False)
        self._names = set(checks)
        self.admin_rule = lru_cache(maxsize=None)(self._admin_rule)
        # The key holds all that a rule can read, so a decision never goes stale.
        self._decide = lru_cache(maxsize=50_000)(self._decide_afresh)

    def allows(self, caller: Caller, rule: str, project_id: str, user_id: str) -> bool:
        """Whether the caller may apply the rule to a thing of this project and user."""
        return self._decide(
            rule, caller.roles, caller.project_id, caller.user_id, project_id, user_id
        )

    def _admin_rule(self, asked: str) -> str:
        """Who is an admin of the API that has this rule. A borrowed file says so for one API."""
        service = service_of(asked)
        own = f"{service}/{'admin_required' if service is Service.KEYSTONE else IS_ADMIN}"
        return own if own in self._names else IS_ADMIN

    def _decide_afresh(
        self,
        rule: str,
        roles: frozenset[str],
        project_id: str,
        user_id: str,
        target_project_id: str,
        target_user_id: str,
    ) -> bool:
        if rule not in self._names:
            raise LookupError(f"there is no policy rule {rule}")
        target = {"project_id": target_project_id, "user_id": target_user_id}
        if _ABOUT_A_USER.fullmatch(rule):
            target["target.user.id"] = target_user_id
        if _ABOUT_A_PROJECT.fullmatch(rule):
            target["target.project.id"] = target_project_id
        target |= {
            key: target_project_id for key, of in _ABOUT_A_PARENT.items() if of.fullmatch(rule)
        }
        credentials = {"roles": sorted(roles), "project_id": project_id, "user_id": user_id}
        return bool(self._enforcer.enforce(rule, target, credentials))
