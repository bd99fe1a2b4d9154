"""What OpenStack's services call their rules, and how those rules bear on Hostler's."""

import difflib
import re
from functools import cache
from pathlib import Path

import conductor.api.routes  # noqa: F401 (it defines the rules)
from conductor.policy import ADMIN, ANY_READER, DEFAULTS, IS_ADMIN, OWN_PROJECT, Service, service_of

_NOVA = "os_compute_api:"
_NAMESPACES = ("os_compute_api", "compute", "network", "identity")

_NETWORK_OWNER = "project_id:%(network:project_id)s"
_GROUP_OWNER = "project_id:%(security_group:project_id)s"
# They read a resource's fields, to let other projects see it. Hostler shows what is shared anyway.
_OF_FIELDS = (
    *("shared", "external", "external_network"),
    *("shared_subnetpools", "shared_security_group", "rule_default_sg"),
)

_BASE_RULES = {
    Service.NEUTRON: {
        "admin_only": ADMIN,
        "regular_user": "@",
        "owner": OWN_PROJECT,
        "admin_or_owner": f"{ADMIN} or rule:owner",
        "network_owner": _NETWORK_OWNER,
        "admin_or_network_owner": f"{ADMIN} or {_NETWORK_OWNER}",
        "admin_owner_or_network_owner": "rule:owner or rule:admin_or_network_owner",
        "sg_owner": _GROUP_OWNER,
        "admin_or_sg_owner": f"{ADMIN} or {_GROUP_OWNER}",
        "admin_owner_or_sg_owner": "rule:owner or rule:admin_or_sg_owner",
        "admin_or_data_plane_int": f"{ADMIN} or role:data_plane_integrator",
        "context_is_advsvc": "role:advsvc",
        "service_api": "role:service",
        # Hostler asks the rules that name these two only when they would hold.
        "network_device": "@",
        "restrict_wildcard": "rule:admin_only",
        **dict.fromkeys(_OF_FIELDS, "!"),
    },
    Service.KEYSTONE: {
        "admin_required": ADMIN,
        "service_role": "role:service",
        "service_or_admin": "rule:admin_required or rule:service_role",
        "owner": "user_id:%(target.user.id)s",
        "admin_or_owner": "rule:admin_required or rule:owner",
        "token_subject": "user_id:%(target.user.id)s",
        "admin_or_token_subject": "rule:admin_required or rule:token_subject",
        "service_admin_or_token_subject": "rule:service_or_admin or rule:token_subject",
        "domain_managed_target_role": "!",
    },
    Service.GLANCE: {"default": "@", "service_api": f"role:service or {ADMIN}"},
    Service.NOVA: {
        "admin_api": ADMIN,
        "admin_or_owner": f"{ADMIN} or {OWN_PROJECT}",
        "project_manager_api": f"role:manager and {OWN_PROJECT}",
        "project_member_api": f"role:member and {OWN_PROJECT}",
        "project_reader_api": f"role:reader and {OWN_PROJECT}",
        "service_api": "role:service",
        "service_or_admin": f"rule:service_api or {ADMIN}",
        # From Ussuri to Yoga
        "system_admin_api": ADMIN,
        "system_reader_api": ADMIN,
        "system_admin_or_owner": "rule:project_member_or_admin",
        "system_or_project_reader": "rule:project_reader_or_admin",
        "project_admin_api": f"{ADMIN} and {OWN_PROJECT}",
    },
}

# Anyone might choose these names, so they do not show whose file it was.
USUAL_NAMES = {"owner", "admin_or_owner", "admin_api", "default"}
USUAL_NAMES |= {"admin_only", "regular_user", "network_owner", "shared", "external"}

OF_MEMBERS = ("get_member", "get_members", "modify_member")

# Nova's and Glance's database code keeps all but admins from these things of other projects,
# so there a check such as "" or "role:operator" never reaches beyond the token's project.
KEPT_TO_THE_PROJECT = {
    *(f"{_NOVA}{things}:show" for things in ("servers", "os-server-groups", "hostler:leases")),
    *("modify_image", "delete_image", "upload_image", "publicize_image", "communitize_image"),
    *("deactivate", "reactivate", "add_member", "delete_member", *OF_MEMBERS),
    # So does Neutron's, with all its resources.
    *(
        name
        for name, check in DEFAULTS.items()
        if service_of(name) is Service.NEUTRON
        and re.fullmatch(r"\w+(:tags)?", name)
        and check != ANY_READER
    ),
}

# Nova split each of these into the rules whose names begin with it, and they inherit its check.
_SPLIT = (
    "os-deferred-delete",
    "os-floating-ips",
    "os-hosts",
    "os-hypervisors",
    "os-security-groups",
    "os-services",
    "os-tenant-networks",
)
# These were checked as well as the rules whose names begin with them, or in place of them.
_GATES = ("flavors", "os-flavor-manage", "os-keypairs", "os-server-groups")
_HEIRS = {
    "compute:aggregates:images": ("os-aggregates:images",),
    f"{_NOVA}os-instance-actions": ("os-instance-actions:list", "os-instance-actions:show"),
    f"{_NOVA}os-networks:view": ("os-networks:list", "os-networks:show"),
    f"{_NOVA}os-used-limits": ("limits:other_project",),
}
_NARROWED = {
    f"{_NOVA}os-rescue": ("os-unrescue",),
    f"{_NOVA}os-migrate-server:migrate_live": ("os-migrate-server:migrate_live:host",),
}


def base_rules(service: Service | None) -> dict[str, str]:
    """With no service, those of all. Where two have the same name, it is Nova's."""
    chosen = [_BASE_RULES[service]] if service else _BASE_RULES.values()
    return {name: check for rules in chosen for name, check in rules.items()}


def is_common(name: str) -> bool:
    """Whether it is one of Hostler's base rules, on which the defaults of every API rest."""
    return name == IS_ADMIN or (name in DEFAULTS and name.endswith("_or_admin"))


@cache
def of_openstack() -> frozenset[str]:
    return frozenset({*base_rules(None), *_listed("names.txt"), *_listed("neutron_names.txt")})


@cache
def _listed(file_name: str) -> frozenset[str]:
    found, prefix = set[str](), ""
    for line in Path(__file__).with_name(file_name).read_text().splitlines():
        if line.startswith("["):
            prefix = line.strip("[]")
        elif not line.startswith("#"):
            found.update(prefix + name for name in line.split())
    return frozenset(found)


def speaker(name: str) -> Service | None:
    """The service whose file it must have come from, if only one has such a rule."""
    if having := [service for service, rules in _BASE_RULES.items() if name in rules]:
        is_telling = len(having) == 1 and name not in USUAL_NAMES - {"admin_api"}
        return having[0] if is_telling else None
    if name in _listed("neutron_names.txt"):
        return Service.NEUTRON
    is_known = name in of_openstack() or name in DEFAULTS
    return service_of(name) if is_known and not is_common(name) else None


def heirs(name: str) -> list[str]:
    """Hostler's rules that take its check, unless they are set themselves."""
    if retired := re.fullmatch(r"(\w+?)s?_tags", name):  # Neutron's, such as get_ports_tags
        return [heir for heir in [f"{retired[1]}:tags"] if heir in DEFAULTS]
    return _under(name, _SPLIT) or [_NOVA + each for each in _HEIRS.get(name, ())]


def narrowed_by(name: str) -> list[str]:
    """Hostler's rules whose defaults must pass its check too."""
    if name in _listed("neutron_names.txt") and ":" in name:  # an attribute, or a part of one
        whole = name.rpartition(":")[0]
        related = [each for each in DEFAULTS if each == whole or each.startswith(f"{name}:")]
        return [each for each in related if ":" in each]
    return _under(name, _GATES) or [_NOVA + each for each in _NARROWED.get(name, ())]


def _under(name: str, parents: tuple[str, ...]) -> list[str]:
    is_parent = name.startswith(_NOVA) and name.removeprefix(_NOVA) in parents
    return [each for each in DEFAULTS if each.startswith(f"{name}:")] if is_parent else []


def is_of_another_program(name: str) -> bool:
    """Horizon's panels keep rules in these files too. No slip of the pen may pass for one."""
    namespace, colon, rest = name.lower().partition(":")
    if not colon or difflib.get_close_matches(namespace, _NAMESPACES):
        return False
    return not any(
        namespace in (parts := known.split(":")) or rest in (known, ":".join(parts[1:]))
        for known in of_openstack() | DEFAULTS.keys()
    )
