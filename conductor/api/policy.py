"""The operator's policy file, `hostler-policy`, and the entry points for oslo.policy's tools.

oslo.policy passes over a name that it does not know, and reads a check that it cannot parse as
"never". Here both are refused, with their line.
"""

import argparse
import json
import logging
import re
import signal
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import yaml
from oslo_config import cfg
from oslo_policy import policy

from conductor.api.routes import APIS
from conductor.policy import DEFAULTS, PUBLIC
from hostler.conf import loading
from hostler.model.errors import ConfigError, HostlerError
from hostler.runtime.files import read_text
from hostler.runtime.text import one_line, suggestion

MOST_WORDS = 200  # in one rule, brackets included
MOST_DEPTH = 8  # of rules that name rules

_OPERATORS = ("and", "or", "not")
_OPTION = "[oslo_policy] policy_file"
_CHECK = re.compile(
    r"[@!]|(role|rule):[^%()'\"]+"
    r"|project_id:(%\(project_id\)s|[\w.-]+)|user_id:(%\(user_id\)s|[\w.-]+)"
)
_CHECKS = "@, !, role:NAME, rule:NAME, project_id:%(project_id)s, user_id:%(user_id)s"

# It logs a traceback for a check that it cannot parse.
logging.getLogger("oslo_policy._parser").setLevel(logging.CRITICAL)


class _Override(NamedTuple):
    check: str
    line: int


class _Mistake(Exception):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")


def read_overrides(path: str | None) -> dict[str, str]:
    if path is None:
        return {}
    try:
        overrides = _parse(read_text(Path(path)))
        _check_names(overrides)
    except ConfigError as error:
        raise ConfigError(f"{_OPTION}: {error}") from None
    except _Mistake as mistake:
        raise ConfigError(f"{_OPTION}: {path}, {mistake}") from None
    return {name: override.check for name, override in overrides.items()}


def _parse(text: str) -> dict[str, _Override]:
    overrides: dict[str, _Override] = {}
    for key, value in _pairs(text):
        line = key.start_mark.line + 1
        if not (isinstance(key, yaml.ScalarNode) and isinstance(value, yaml.ScalarNode)):
            raise _Mistake(line, 'a rule must read "name": "check"')
        name = key.value
        if name in overrides:
            raise _Mistake(line, f"{name} is already set on line {overrides[name].line}")
        if not value.value and not value.style:  # YAML reads a bare ! as nothing, too
            raise _Mistake(line, f'{name} has no check; write "@" for anyone or "!" for no one')
        if problem := _syntax_problem(value.value):
            raise _Mistake(line, f"{name}: {problem}")
        overrides[name] = _Override(" ".join(value.value.split()) or "@", line)
    return overrides


def _pairs(text: str) -> list[tuple[yaml.Node, yaml.Node]]:
    try:
        root = yaml.compose(text.expandtabs(2), yaml.SafeLoader)  # JSON may hold tabs
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise _Mistake(line, f"it is not YAML or JSON: {error.problem}") from None
    except (yaml.YAMLError, RecursionError):
        raise _Mistake(1, "it is not a flat file of YAML or JSON text") from None
    if root is None or root.tag.endswith(":null"):
        return []
    if not isinstance(root, yaml.MappingNode):
        raise _Mistake(root.start_mark.line + 1, 'a rule must read "name": "check"')
    return list(root.value)


def _check_names(overrides: Mapping[str, _Override]) -> None:
    """A name of the operator's own is a rule only if another rule uses it."""
    checks = DEFAULTS | {name: override.check for name, override in overrides.items()}
    uses = {name: set(named_in(check, "rule")) for name, check in checks.items()}
    used = set().union(*uses.values())
    for name, (_, line) in overrides.items():
        if name == PUBLIC:
            raise _Mistake(line, f"{name} marks the routes that need no token, and is fixed")
        for unknown in sorted(uses[name] - checks.keys()):
            raise _Mistake(line, f"there is no rule {unknown}{suggestion(unknown, checks)}")
    for name, (_, line) in overrides.items():
        if name not in DEFAULTS and name not in used:
            raise _Mistake(line, f"there is no rule {name}{suggestion(name, DEFAULTS)}")
        reached = {name}
        for _ in range(MOST_DEPTH + 1):
            reached = set().union(*(uses[each] for each in reached))
        if reached:
            problem = f"names rules in a circle, or more than {MOST_DEPTH} deep"
            raise _Mistake(line, f"{name} {problem}")


def _syntax_problem(check: str) -> str | None:
    words = _words(check)
    # Each %(name)s has a pair of brackets that is part of its word.
    if len(words) + check.count("(") + check.count(")") - 2 * check.count("%(") > MOST_WORDS:
        return f"it has more than {MOST_WORDS} words"
    for word in words:
        if word.lower() not in _OPERATORS and not (word.isprintable() and _CHECK.fullmatch(word)):
            return f"{word[:80]!r} is not a check; the checks are {_CHECKS}"
    # With no ! in it, a check that is parsed as ! is one that could not be parsed.
    if str(policy.RuleDefault("", check.strip().replace("!", "@")).check) != "!":
        return None
    if check.count("(") > check.count(")"):
        return "a bracket is not closed"
    if words and words[-1].lower() in _OPERATORS:
        return "it ends where a check must come"
    return "one 'and' or 'or' must join each two checks, and brackets must pair"


def _words(check: str) -> list[str]:
    return [word for part in check.split() if (word := part.lstrip("(").rstrip(")"))]


def named_in(check: str, kind: str) -> Iterator[str]:
    """The rules or the roles that it names."""
    return (word.partition(":")[2] for word in _words(check) if word.startswith(f"{kind}:"))


def list_rules() -> list[policy.RuleDefault]:
    """Every rule that a policy file may set, with the routes that it guards."""
    guarded: dict[str, list[policy.Operation]] = {name: [] for name in DEFAULTS}
    for api in APIS:
        for route in api.routes:
            path = api.prefix + route.path + (f" ({route.action})" if route.action else "")
            guarded[route.rule].append({"method": route.method, "path": path})
    return [
        policy.DocumentedRuleDefault(name, DEFAULTS[name], "It guards:", routes)
        if routes
        else policy.RuleDefault(name, DEFAULTS[name])
        for name, routes in sorted(guarded.items())
        if name != PUBLIC
    ]


def get_enforcer() -> policy.Enforcer:
    """For oslo.policy's tools, which have read their own --config-file into the global options."""
    enforcer = policy.Enforcer(cfg.CONF)
    enforcer.register_defaults(list_rules())
    return enforcer


def main() -> int:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # so that `| head` ends it quietly
    return run(sys.argv[1:])


def run(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="hostler-policy",
        description="Check the policy file, and print every rule with the routes that it guards.",
        allow_abbrev=False,
    )
    loading.add_source_arguments(parser, "hostler-conductor.conf")
    try:
        paths = loading.config_files("conductor", parser.parse_args(argv).sources)
        conf = loading.load_files("conductor", paths, complete=False)
        overrides = read_overrides(conf.oslo_policy.policy_file)
    except HostlerError as error:
        print(f"hostler-policy: {one_line(str(error))}", file=sys.stderr)
        return 2
    print("\n".join(_lines(overrides)))
    return 0


def _lines(overrides: Mapping[str, str]) -> Iterator[str]:
    """They are a policy file themselves, in which the defaults are comments."""
    rules = {rule.name: rule for rule in list_rules()}
    for name in {**rules, **overrides}:
        if rule := rules.get(name):
            yield from (f"# {r['method']} {r['path']}" for r in getattr(rule, "operations", ()))
            yield f"#{json.dumps(name)}: {json.dumps(rule.check_str)}"
        if name in overrides:
            yield f"{json.dumps(name)}: {json.dumps(overrides[name])}"
        yield ""
