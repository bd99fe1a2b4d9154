"""An operator's overrides of the policy rules.

oslo.policy passes over a name that it does not know, and reads a check that it cannot parse as
"never". Here both are refused, with their line.
"""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import yaml

from conductor import policy as conductor_policy
from hostler.conf.ini import suggestion
from hostler.model.errors import ConfigError
from hostler.runtime.files import read_text

MOST_WORDS = 200  # in one rule, brackets included
MOST_DEPTH = 8  # of rules that name rules

_OPTION = "[oslo_policy] policy_file"
_CHECK = re.compile(
    r"[@!]|(role|rule):[^%()'\"]+"
    r"|project_id:(%\(project_id\)s|[\w.-]+)|user_id:(%\(user_id\)s|[\w.-]+)"
)
_CHECKS = "@, !, role:NAME, rule:NAME, project_id:%(project_id)s, user_id:%(user_id)s"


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
        if problem := _syntax_problem(_words(value.value)):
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


def _words(check: str) -> list[str]:
    """As oslo.policy splits it."""
    words = []
    for part in check.split():
        opened = part.lstrip("(")
        word = opened.rstrip(")")
        words += [*"(" * (len(part) - len(opened)), word, *")" * (len(opened) - len(word))]
    return [word for word in words if word]


def _syntax_problem(words: list[str]) -> str | None:
    if len(words) > MOST_WORDS:
        return f"it has more than {MOST_WORDS} words"
    open_brackets, wants_check = 0, True
    for word in words:
        if wants_check and word.lower() in ("not", "("):
            open_brackets += word == "("
        elif wants_check:
            if not (word.isprintable() and _CHECK.fullmatch(word)):
                return f"{word[:80]!r} is not a check; the checks are {_CHECKS}"
            wants_check = False
        elif word == ")" and open_brackets:
            open_brackets -= 1
        elif word.lower() in ("and", "or"):
            wants_check = True
        else:
            return f"'and' or 'or' must come where {word[:80]!r} does"
    if open_brackets:
        return "a bracket is not closed"
    return "it ends where a check must come" if words and wants_check else None


def _check_names(overrides: Mapping[str, _Override]) -> None:
    """A name of the operator's own is a rule only if another rule uses it."""
    checks = conductor_policy.DEFAULTS | {
        name: override.check for name, override in overrides.items()
    }
    uses = {name: set(named_in(check, "rule")) for name, check in checks.items()}
    used = set().union(*uses.values())
    for name, (_, line) in overrides.items():
        if name == conductor_policy.PUBLIC:
            raise _Mistake(line, f"{name} marks the routes that need no token, and is fixed")
        for unknown in sorted(uses[name] - checks.keys()):
            raise _Mistake(line, f"there is no rule {unknown}{suggestion(unknown, checks)}")
    for name, (_, line) in overrides.items():
        if name not in conductor_policy.DEFAULTS and name not in used:
            raise _Mistake(
                line, f"there is no rule {name}{suggestion(name, conductor_policy.DEFAULTS)}"
            )
        reached = {name}
        for _ in range(MOST_DEPTH + 1):
            reached = set().union(*(uses[each] for each in reached))
        if reached:
            problem = f"names rules in a circle, or more than {MOST_DEPTH} deep"
            raise _Mistake(line, f"{name} {problem}")


def named_in(check: str, kind: str) -> Iterator[str]:
    """The rules or the roles that it names."""
    return (word.partition(":")[2] for word in _words(check) if word.startswith(f"{kind}:"))
