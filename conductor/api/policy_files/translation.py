"""Rules of OpenStack's services in Hostler's words, allowing no more than they did there."""

import re
from collections.abc import Collection, Mapping

from conductor.api.policy_files import names
from conductor.api.policy_files.syntax import named_in
from conductor.policy import ADMIN, DEFAULTS, OWN_PROJECT, SELF, Service, service_of


def _phrase(pattern: str) -> re.Pattern[str]:
    """It matches whole checks, and no part of one. As to oslo.policy, `true` is not `True`."""
    return re.compile(rf"(?<![^\s(])(?:{pattern})(?![^\s)])")


_TARGET = r"%\([\w.]+\)s"
_SEES_IMAGE = (
    r"\(project_id:%\(project_id\)s or project_id:%\(member_id\)s"
    r" or 'community':%\(visibility\)s or 'public':%\(visibility\)s or 'shared':%\(visibility\)s\)"
)
# Checks whose answer is the same here as there, since every token is scoped to a project.
_EQUIVALENTS = [
    (_phrase(pattern), ours)
    for pattern, ours in {
        "is_admin:True": ADMIN,
        "is_admin:False": f"(not {ADMIN})",
        "is_admin:1": "!",  # Keystone's bootstrap token
        r"not None:%\(target\.((domain|group|project|user)\.)?(domain_)?id\)s": "@",
        r"None:%\(target\.role\.domain_id\)s": "@",
        "not domain_id:None": "!",
        "domain_id:None": "@",
        rf"system(_scope)?:all|(domain_id|token\.domain\.id):({_TARGET}|[\w-]+)": "!",
        r"token\.project\.domain\.id:%\(target\.domain\.id\)s": "@",
        r"project_id:%\(owner\)s": OWN_PROJECT,
        r"user_id:%\(target\.token\.user_id\)s": "user_id:%(target.user.id)s",
        r"tenant_id:%\(tenant_id\)s": OWN_PROJECT,
        r"tenant_id:%\(network:tenant_id\)s": "project_id:%(network:project_id)s",
        r"tenant_id:%\(security_group:tenant_id\)s": "project_id:%(security_group:project_id)s",
        # The rules that have these are asked only when they hold.
        r"field:rbac_policy:target_(tenant|project)=\*|field:port:device_owner=~\^network:": "@",
        _SEES_IMAGE: "@",  # an image that the caller cannot see is not found in the first place
    }.items()
]
# Checks of what a rule is not told here. They are read as "never".
_GUESSED = _phrase(
    r"'[\w-]+':%\((visibility|target\.role\.name)\)s|project_id:%\(member_id\)s"
    r"|field:(?!rbac_policy:|port:device_owner)[\w:]+=\w+|\w+_id:%\(ext_parent:\w+\)s"
)
_RULE = re.compile(r"(?<![^\s(])rule:([^\s()]+)")
_ROLES = ("manager", "member", "reader")


def reworded(check: str) -> str:
    return _GUESSED.sub("!", _with_equivalents(check)) or "@"


def as_asked_here(name: str, check: str) -> str:
    """For the rules that Hostler asks about another project than their service did."""
    if name == "create_port" and {"network_owner", "shared"} <= set(named_in(check, "rule")):
        # Only a network that is the project's own or shared takes its ports.
        return _phrase("rule:(network_owner|shared)").sub(OWN_PROJECT, check)
    # A rule for an image's members is asked about the member's own project.
    return check.replace("%(member_id)s", "%(owner)s") if name in names.OF_MEMBERS else check


def is_borrowed(check: str) -> bool:
    return reworded(check) != check  # Hostler's own files say "@" for the empty check


def is_guessed(check: str) -> bool:
    return bool(_GUESSED.search(_with_equivalents(check)))


def _with_equivalents(check: str) -> str:
    for phrase, ours in _EQUIVALENTS:
        check = phrase.sub(ours, check)
    return check


def has_effect(name: str, written: Collection[str], used: Collection[str]) -> bool:
    """Whether it changes who may call a route, even if no other rule of the file names it."""
    if name in ("admin_api", "admin_only", "admin_or_owner"):
        return name not in used
    if name == "default":
        return any(names.speaker(each) is Service.GLANCE for each in written)
    heirs = [*names.heirs(name), *names.narrowed_by(name)]
    is_base = name in ("admin_required", *(f"project_{role}_api" for role in _ROLES))
    return name in DEFAULTS or is_base or any(each not in written for each in heirs)


def translate(
    service: Service, written: Mapping[str, str], borrowed: bool, wary: bool
) -> dict[str, str]:
    """The rules of that service's API. Those that only serve others are named `SERVICE/name`.

    Unless they are `borrowed` from the service, they mean what they do in a file of Hostler's.
    If it is `wary`, the base rules that all APIs share can only be narrowed.
    """
    defaults = {name: check for name, check in DEFAULTS.items() if service_of(name) is service}
    defaults |= {name: check for name, check in DEFAULTS.items() if names.is_common(name)}
    rules = {name: reworded(check) for name, check in written.items()}
    if wary:
        for name in filter(names.is_common, written):
            rules[name] = _both(rules[name], DEFAULTS[name])
    if borrowed:
        if service is Service.KEYSTONE:
            rules = {name: _as_keystone_reads(check) for name, check in rules.items()}
        defaults = _inherited(service, defaults, rules)
    if service is Service.KEYSTONE:
        admin = "rule:admin_required"
        defaults = {name: check.replace(ADMIN, admin) for name, check in defaults.items()}
    rules = names.base_rules(None) | names.base_rules(service) | defaults | rules
    if borrowed:
        for name in names.KEPT_TO_THE_PROJECT & defaults.keys():
            rules[name] = _both(rules[name], f"{OWN_PROJECT} or {ADMIN}")
    return _qualified(service, rules, list(defaults))


def _as_keystone_reads(check: str) -> str:
    """It knows a user or a project only if the request names one."""
    check = check.replace(SELF, "user_id:%(target.user.id)s")
    return check.replace(OWN_PROJECT, "project_id:%(target.project.id)s")


def _inherited(
    service: Service, defaults: Mapping[str, str], written: Mapping[str, str]
) -> dict[str, str]:
    """The defaults, with the effect that the written rules had on the service's own defaults."""
    rules = dict(defaults)
    routes = [name for name in defaults if not names.is_common(name)]
    used = {name for check in written.values() for name in named_in(check, "rule")}

    def narrow(by: str, *these: str) -> None:
        if by in written and has_effect(by, written, used):
            rules.update({n: _both(rules[n], f"rule:{by}") for n in these if n in rules})

    if service is Service.NOVA:
        rules |= {f"project_{r}_or_admin": f"rule:project_{r}_api or {ADMIN}" for r in _ROLES}
    if for_admins := {Service.NOVA: "admin_api", Service.NEUTRON: "admin_only"}.get(service):
        # They were the defaults of its routes, before there were members and readers.
        for name in routes:
            is_for_admins = rules[name].startswith((ADMIN, "rule:project_manager_or_admin"))
            narrow(for_admins if is_for_admins else "admin_or_owner", name)
    elif service is Service.GLANCE:
        narrow("default", *routes)
    for verb in "create", "update":
        # Here it guards only the target `*`. A check that makes no such exception is for any.
        check = written.get(target := f"{verb}_rbac_policy:target_tenant", "")
        if "rule:restrict_wildcard" not in check and "not @" not in check:
            narrow(target, f"{verb}_rbac_policy")
    for name in written:
        rules |= {heir: f"rule:{name}" for heir in names.heirs(name) if heir in rules}
    for name in written:
        narrow(name, *names.narrowed_by(name))
    return rules


def _both(first: str, second: str) -> str:
    return f"({first}) and ({second})"


def _qualified(service: Service, rules: Mapping[str, str], wanted: list[str]) -> dict[str, str]:
    """Nova and Keystone each have an `admin_or_owner`, and all have a `context_is_admin`."""

    def is_route(name: str) -> bool:
        return name in DEFAULTS and not names.is_common(name)

    def qualify(name: str) -> str:
        return name if is_route(name) else f"{service}/{name}"

    found: dict[str, str] = {}
    waiting = list(filter(is_route, wanted))
    while waiting:
        if qualify(name := waiting.pop()) not in found:
            found[qualify(name)] = _RULE.sub(lambda m: f"rule:{qualify(m[1])}", rules[name])
            waiting += [each for each in named_in(rules[name], "rule") if not is_route(each)]
    return found
