"""The operator's policy files: Hostler's own, and those that were an OpenStack service's.

oslo.policy passes over a name that it does not know, and reads a check that it cannot parse as
"never". Here both are refused, with their line.
"""

from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from oslo_config.cfg import ConfigOpts

from conductor.api.policy_files import names, translation
from conductor.api.policy_files.syntax import PolicyFile, Rule, named_in, syntax_problem
from conductor.policy import ANY, DEFAULTS, IS_ADMIN, PUBLIC, Policy, Service, service_of
from hostler.model.errors import MOST_PROBLEMS, ConfigError, ConfigErrors
from hostler.model.identity import Caller
from hostler.runtime.text import suggestion

MOST_DEPTH = 8  # of rules that name rules


class Overrides(NamedTuple):
    checks: dict[str, str]  # in Hostler's own words, to lay over the defaults
    notes: list[str]  # on what has no effect, or less than it seems to have


def read_overrides(conf: ConfigOpts) -> Overrides:
    options = {"policy_file": None} | {f"{each}_policy_file": each for each in Service}
    files = {
        PolicyFile(option, path): service
        for option, service in options.items()
        if (path := conf.oslo_policy[option])
    }
    for file in files:
        file.rules = {
            name: Rule(translation.as_asked_here(name, check), line)
            for name, (check, line) in file.rules.items()
        }
    spoken = {file: {service} if service else _speakers(file) for file, service in files.items()}
    # What `policy_file` says holds for every API.
    in_force = {
        service: _merged([file for file, only in files.items() if only in (None, service)])
        for service in Service
    }
    notes = [
        f"{file.path}: {note}"
        for file, only in files.items()
        for note in _check(file, only, bool(spoken[file]), in_force[only] if only else file.rules)
    ]
    if problems := [problem for file in files for problem in file.problems()]:
        raise ConfigErrors(problems)
    if not (speakers := set().union(*spoken.values())):
        checks = {name: rule.check for file in files for name, rule in file.rules.items()}
        return Overrides(checks, [*notes, *_across_projects(checks)])
    checks = {}
    for service, rules in in_force.items():
        # A file of Nova's that makes more admins never meant to make them Keystone's.
        wary = service not in speakers and any(spoken[f] for f in files if not files[f])
        written = {name: rule.check for name, rule in rules.items()}
        checks |= translation.translate(service, written, service in speakers, wary)
    try:
        TopologicalSorter(
            {n: set(named_in(c, "rule")) for n, c in (DEFAULTS | checks).items()}
        ).prepare()
    except CycleError as error:
        circle = ", ".join(name.rpartition("/")[2] for name in error.args[1])
        paths = ", ".join(file.path for file in files)
        raise ConfigError(
            f"{paths}: with the defaults, these rules make a circle: {circle}"
        ) from None
    return Overrides(checks, notes)


def _across_projects(checks: Mapping[str, str]) -> Iterator[str]:
    """A file of Nova's may happen to have none but Hostler's words, and then reaches further."""
    if not checks:
        return
    roles = {role.lower() for check in checks.values() for role in named_in(check, "role")}
    callers = [Caller("u", "p", frozenset({"member", "reader", r}), "") for r in {"", *roles}]
    allows = Policy(checks).allows
    others = [caller for caller in callers if not allows(caller, IS_ADMIN, "p", "u")]
    kept = sorted(names.KEPT_TO_THE_PROJECT & DEFAULTS.keys())
    if wide := [name for name in kept if any(allows(each, name, ANY, ANY) for each in others)]:
        yield (
            f"The policy file opens other projects' things to more than admins: {', '.join(wide)}. "
            "If it was Nova's, Glance's or Neutron's, name it in nova_policy_file, "
            "glance_policy_file or neutron_policy_file."
        )


def _speakers(file: PolicyFile) -> set[Service]:
    """The services in whose words it is written. A file in Hostler's own words has none."""
    used = _used(file.rules)
    own = used & file.rules.keys() & names.USUAL_NAMES
    known = names.of_openstack() - own - DEFAULTS.keys()
    borrows = any(
        name in known or translation.is_borrowed(rule.check) for name, rule in file.rules.items()
    )
    if not borrows and known.isdisjoint(used):
        return set()
    return {each for name in {*file.rules, *used} if (each := names.speaker(name))} or {
        Service.NOVA
    }


def _used(rules: Mapping[str, Rule]) -> set[str]:
    return {name for rule in rules.values() for name in named_in(rule.check, "rule")}


def _merged(files: list[PolicyFile]) -> dict[str, Rule]:
    merged: dict[str, Rule] = {}
    for file in files:
        for name, rule in file.rules.items():
            if merged.setdefault(name, rule).check != rule.check:
                file.refuse(rule.line, f"{name} is already set in {files[0].path}")
    return merged


def _check(
    file: PolicyFile, only: Service | None, borrowed: bool, rules: Mapping[str, Rule]
) -> Iterator[str]:
    """It refuses what is wrong, and yields what is worth a note."""
    checks = DEFAULTS | names.base_rules(only) | {name: rule.check for name, rule in rules.items()}
    uses = {n: set(named_in(translation.reworded(check), "rule")) for n, check in checks.items()}
    used, known = _used(rules), names.of_openstack() | DEFAULTS.keys()
    effective = {name for name in rules if translation.has_effect(name, rules.keys(), used)}
    effective |= _reached(effective, uses)
    idle, guessed = [], []
    for name, (check, line) in file.rules.items():
        if len(file.mistakes) > MOST_PROBLEMS:
            break
        if name == PUBLIC:
            file.refuse(line, f"{name} marks the routes that need no token, and is fixed")
        elif only and name in DEFAULTS and not names.is_common(name) and service_of(name) != only:
            file.refuse(line, f"{name} is not a rule of {only.title()}'s")
        elif name in effective:
            for problem in _problems(name, checks, uses):
                file.refuse(line, problem)
            if translation.is_guessed(check):
                guessed.append(name)
        elif name in known or name in used or (borrowed and names.is_of_another_program(name)):
            idle.append(name)
        else:
            file.refuse(line, f"there is no rule {name}{suggestion(name, known)}")
    if idle:
        yield f"these rules guard nothing that Hostler serves: {', '.join(idle)}."
    if guessed:
        yield (
            "checks of a resource's fields, of an image's members or of the role being given "
            f"never pass in these rules: {', '.join(guessed)}."
        )


def _problems(name: str, checks: Mapping[str, str], uses: Mapping[str, set[str]]) -> Iterator[str]:
    if problem := syntax_problem(translation.reworded(checks[name])):
        yield f"{name}: {problem}"
    for unknown in sorted(uses[name] - checks.keys())[:MOST_PROBLEMS]:
        yield f"there is no rule {unknown}{suggestion(unknown, checks)}"
    level = {name}
    for _ in range(MOST_DEPTH + 1):
        level = {inner for each in level for inner in uses.get(each, ())}
    if level:
        yield f"{name} names rules in a circle, or more than {MOST_DEPTH} deep"
    # To read a check as "never" is safe only while nothing turns it round.
    elif "not" in translation.reworded(checks[name]).lower().replace("(", " ").split() and any(
        translation.is_guessed(checks.get(each, "")) for each in {name} | _reached({name}, uses)
    ):
        yield f"{name} has 'not' beside a check of a field, an image's member or a role's name"


def _reached(start: set[str], uses: Mapping[str, set[str]]) -> set[str]:
    reached, level = set[str](), start
    while level := {inner for each in level for inner in uses.get(each, ())} - reached:
        reached |= level
    return reached
