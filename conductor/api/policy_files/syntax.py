"""A policy file's text as rules, and the grammar of a check."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import yaml
from oslo_policy import policy

from hostler.model.errors import ConfigError
from hostler.runtime.files import read_text

MOST_WORDS = 200  # in one rule, brackets included

_OPERATORS = ("and", "or", "not")
_CHECK = re.compile(
    r"[@!]|(role|rule):[^%()'\"]+|(project|user)_id:(%\((\2_id|target\.\2\.id)\)s|[\w.-]+)"
    r"|project_id:%\((network|security_group):project_id\)s"
)
_CHECKS = (
    "@, !, role:NAME, rule:NAME, is_admin:True, project_id:%(project_id)s, user_id:%(user_id)s"
)
_SHAPE = 'a rule must read "name": "check"'

# It logs a traceback for a check that it cannot parse.
logging.getLogger("oslo_policy._parser").setLevel(logging.CRITICAL)


class Rule(NamedTuple):
    check: str
    line: int


class PolicyFile:
    """It gathers its mistakes, so that all can be shown at once."""

    def __init__(self, option: str, path: str) -> None:
        self._option, self.path = f"[oslo_policy] {option}", path
        self.rules: dict[str, Rule] = {}
        self.mistakes: set[tuple[int, str]] = set()
        try:
            text = read_text(Path(path))
        except ConfigError as error:
            raise ConfigError(f"{self._option}: {error}") from None
        for key, value in self._pairs(text):
            self._add(key, value)

    def refuse(self, line: int, problem: str) -> None:
        self.mistakes.add((line, problem))

    def problems(self) -> list[str]:
        where = f"{self._option}: {self.path}"
        return [f"{where}, line {line}: {problem}" for line, problem in sorted(self.mistakes)]

    def _pairs(self, text: str) -> list[tuple[yaml.Node, yaml.Node]]:
        try:
            root = yaml.compose(text.expandtabs(2), yaml.SafeLoader)  # JSON may hold tabs
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            self.refuse(line, f"it is not YAML or JSON: {error.problem}")
        except (yaml.YAMLError, RecursionError):
            self.refuse(1, "it is not a flat file of YAML or JSON text")
        else:
            if isinstance(root, yaml.MappingNode):
                return list(root.value)
            if root is not None and not root.tag.endswith(":null"):
                self.refuse(root.start_mark.line + 1, _SHAPE)
        return []

    def _add(self, key: yaml.Node, value: yaml.Node) -> None:
        line = key.start_mark.line + 1
        if not (isinstance(key, yaml.ScalarNode) and isinstance(value, yaml.ScalarNode)):
            self.refuse(line, _SHAPE)
            return
        name, check = key.value, " ".join(value.value.split())
        if value.tag.endswith(":null") or not (value.value or value.style):  # a bare ! is nothing
            check = "!"
            self.refuse(line, f'{name} has no check; write "@" for anyone or "!" for no one')
        first = self.rules.setdefault(name, Rule(check, line))
        if first.check != check:
            self.refuse(line, f"{name} is already set on line {first.line}")


def syntax_problem(check: str) -> str | None:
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
