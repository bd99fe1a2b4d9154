"""The tags of any resource."""

from collections.abc import Callable, Collection
from typing import Any

from conductor.api.framework import bodies, fields
from conductor.api.framework.limiter import Load
from conductor.api.framework.routes import Json, Request, Route
from conductor.api.network.attributes import TAG, TAGS
from conductor.api.network.revisions import wanted_revision
from conductor.networking import common
from conductor.policy import define
from hostler.model.errors import NotFound

# Tempest encodes its {} twice.
_NO_BODY: fields.Schema = {"enum": [None, {}, "{}"], "description": "empty"}


class TagHandlers:
    def __init__(self, kind: common.Kind[Any]) -> None:
        self._kind = kind

    def routes(self, member_path: str) -> list[Route]:
        """By default, whoever may see a resource sees its tags, and so with changing them."""
        name, every, one = self._kind.name, f"{member_path}/tags", f"{member_path}/tags/{{tag}}"
        get = define(f"get_{name}:tags", f"rule:get_{name}")
        changer = "create" if name == "security_group_rule" else "update"  # a rule has no update
        create, update, delete = (
            define(f"{verb}_{name}:tags", f"rule:{changer}_{name}")
            for verb in ("create", "update", "delete")
        )
        body = fields.wrapped("tags", TAGS)
        return [
            Route("GET", every, get, self.index, load=Load.SINGLE),
            Route("POST", every, create, self.add_all, body=body),
            Route("PUT", every, update, self.replace, body=body),
            Route("DELETE", every, delete, self.clear, status=204, exact_path=True),
            Route("GET", one, get, self.check, status=204),
            Route("PUT", one, update, self.add, status=201, body=_NO_BODY),
            Route("DELETE", one, delete, self.remove, status=204),
        ]

    def index(self, request: Request, **_: str) -> Json:
        return {"tags": common.get(request, self._kind, self._id(request)).tags}

    def add_all(self, request: Request, **_: str) -> Json:
        return self._change(request, lambda tags: {*tags, *request.body["tags"]})

    def replace(self, request: Request, **_: str) -> Json:
        return self._change(request, lambda _: request.body["tags"])

    def clear(self, request: Request, **_: str) -> None:
        self._change(request, lambda _: ())

    def check(self, request: Request, tag: str, **_: str) -> None:
        _without(set(self.index(request)["tags"]), tag)

    def add(self, request: Request, tag: str, **_: str) -> None:
        bodies.validator(fields.wrapped("tag", TAG))({"tag": tag})
        self._change(request, lambda tags: {*tags, tag})

    def remove(self, request: Request, tag: str, **_: str) -> None:
        self._change(request, lambda tags: _without(tags, tag))

    def _change(self, request: Request, change: Callable[[set[str]], Collection[str]]) -> Json:
        id_, revision = self._id(request), wanted_revision(request)
        return {"tags": common.retag(request, self._kind, id_, change, revision)}

    def _id(self, request: Request) -> str:
        return request.path[f"{self._kind.name}_id"]


def _without(tags: set[str], tag: str) -> set[str]:
    if tag not in tags:
        raise NotFound(f"Tag {tag} could not be found.").named("TagNotFound")
    return tags - {tag}
