"""Who asked for a change, and of what, for the request's line in the log.

Only ids and names are taken from a request or its reply, so no password or user data can be.
"""

import json
import re
from collections.abc import Mapping
from typing import Any

from conductor.api.framework.routes import Request, Route
from hostler.model.identity import Caller

KEY = "hostler.change"  # in the WSGI environment, for a request that is not a read
READS = frozenset({"GET", "HEAD", "OPTIONS"})

# The fields of a body that name a thing, for routes whose path does not say it all.
_NAMING = ("name", "host", "hosts", "rack", "tenant")
# The parts of a body whose keys a user chooses.
_FREE_FORM = ("metadata", "meta", "extra_specs", "os:scheduler_hints", "OS-SCH-HNT:scheduler_hints")
_MOST_CHARACTERS = 300
_is_plain = re.compile(r"[\w.:/@,()-]+", re.ASCII).fullmatch


class Change:
    """It fills up as the request is understood, so one that is refused early says less."""

    __slots__ = ("fields",)

    def __init__(self, address: str, path: Mapping[str, str]) -> None:
        target = "/".join(path.values())
        self.fields = {
            "user": "",
            "project": "",
            "address": address,
            "action": "",
            "target": target,
        }

    def by(self, caller: Caller) -> None:
        self.fields["user"], self.fields["project"] = caller.user_id, caller.project_id

    def of(self, route: Route) -> None:
        self.fields["action"] = f"{route.rule}({route.action})" if route.action else route.rule

    def asking(self, request: Request) -> None:
        given = _unwrapped(request.body)
        for name in _NAMING:
            value = given.get(name)
            if isinstance(value, list) and all(isinstance(each, str) for each in value[:50]):
                value = ",".join(value[:50])
            if isinstance(value, str):
                self.fields[name] = value
        if "user_id" in request.query:
            self.fields["for_user"] = ",".join(request.query.texts("user_id"))

    def answered(self, body: Mapping[str, Any] | None) -> None:
        """A thing that was created has no id before this."""
        if body and not self.fields["target"]:
            made = _unwrapped(body)
            name = made.get("id") or made.get("reservation_id") or made.get("name")
            self.fields["target"] = str(name or self.fields.get("host", ""))

    def __str__(self) -> str:
        return " ".join([f"{name}={_quoted(value)}" for name, value in self.fields.items()])


def note(request: Request, **fields: str) -> None:
    """For a handler that alone knows who is asking, or what about."""
    request.environ[KEY].fields.update(fields)


def _unwrapped(body: Any) -> Mapping[str, Any]:
    if not isinstance(body, dict):
        return {}
    inner = next((value for key, value in body.items() if key not in _FREE_FORM), None)
    return inner if isinstance(inner, dict) and "id" not in body else body


def _quoted(value: str) -> str:
    """So that a name cannot pass for further fields."""
    value = value[:_MOST_CHARACTERS]
    return value if _is_plain(value) else json.dumps(value, ensure_ascii=False) if value else "-"
