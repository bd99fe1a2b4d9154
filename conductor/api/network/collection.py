"""The routes of a resource, from its attributes. `networks.py` is an example."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Generic, TypeVar

import msgspec

from conductor.api.framework import fields
from conductor.api.framework.limiter import only_waits
from conductor.api.framework.routes import Json, Request, Route
from conductor.api.network import attributes, lists, tags
from conductor.api.network.attributes import Attribute
from conductor.api.network.revisions import wanted_revision
from conductor.networking import common, pending
from conductor.networking.common import Fields, Kind
from conductor.policy import MEMBER, READER, define
from hostler.model.errors import bad_field
from hostler.model.networking.resources import Resource
from hostler.model.text.times import iso_time

R = TypeVar("R", bound=Resource)

MOST_IN_BULK = 500
_TIMES = ("created_at", "updated_at")


class Collection(Generic[R]):
    """`unsupported` names the feature behind each attribute of Neutron's that is refused."""

    def __init__(
        self,
        kind: Kind[R],
        own: Sequence[Attribute],
        *,
        plural: str | None = None,
        described: bool = True,
        unsupported: Mapping[str, str] | None = None,
    ) -> None:
        self.kind, self.key, self.plural = kind, kind.name, plural or f"{kind.name}s"
        self.path = f"/v2.0/{self.plural.replace('_', '-')}"
        self.member_path = f"{self.path}/{{{self.key}_id}}"
        self._described, self._unsupported = described, unsupported
        every = [*attributes.STANDARD, *(attributes.DESCRIBED if described else ()), *own]
        self.attributes = {each.name: each for each in every}  # its own replace the usual ones
        self.shown = {name: each for name, each in self.attributes.items() if each.shown}
        self._given = {
            verb: {n: a for n, a in self.attributes.items() if a.schema and getattr(a, verb)}
            for verb in ("create", "update")
        }
        self._set_rules = {
            verb: {
                each.field: define(f"{verb}_{self.key}:{name}", each.set_by)
                for name, each in given.items()
                if each.set_by
            }
            for verb, given in self._given.items()
        }
        self.seen_rules = {
            name: define(f"get_{self.key}:{name}", each.seen_by)
            for name, each in self.shown.items()
            if each.seen_by
        }

    def routes(self, updatable: bool = True) -> list[Route]:
        def rule(verb: str) -> str:
            return define(f"{verb}_{self.key}", READER if verb == "get" else MEMBER)

        one, query = self.member_path, lists.parameters(self.kind, self.shown)
        routes = [
            Route("GET", self.path, rule("get"), self.index, query=query),
            Route(
                "POST", self.path, rule("create"), self.create, status=201, body=self._create_body
            ),
            Route("GET", one, rule("get"), self.show, query=["fields"]),
            Route("DELETE", one, rule("delete"), self.delete, status=204),
        ]
        if updatable:
            body = fields.wrapped(self.key, self._record("update"))
            routes.append(Route("PUT", one, rule("update"), self.update, body=body))
        if self._described:
            routes += tags.TagHandlers(self.kind).routes(one)
        return routes

    def index(self, request: Request) -> Json:
        for name in self.seen_rules.keys() & lists.named_in(request.query):
            request.require(self.seen_rules[name])
        return lists.page(request, self.kind, self.plural, self.shown, self.view)

    def show(self, request: Request, **_: str) -> Json:
        found = common.get(request, self.kind, self._id(request))
        view = self.views(request, [found])[0]
        if why := pending.why_pending(request, found):
            view["hostler:pending"] = why
        return {self.key: lists.narrowed(request.query, view)}

    def create(self, request: Request) -> Json:
        if len(request.body) != 1:
            raise bad_field("body", f"an object with either {self.key} or {self.plural}")
        bodies = request.body.get(self.plural) or [request.body[self.key]]
        made = common.create(request, self.kind, [self._wanted(request, each) for each in bodies])
        views = self.views(request, made)
        return {self.plural: views} if self.plural in request.body else {self.key: views[0]}

    def update(self, request: Request, **_: str) -> Json:
        changes, rules = self._fields("update", request.body[self.key]), self._set_rules["update"]
        id_, revision = self._id(request), wanted_revision(request)
        return self.reply(request, common.update(request, self.kind, id_, changes, rules, revision))

    def delete(self, request: Request, **_: str) -> None:
        id_, revision = self._id(request), wanted_revision(request)
        common.delete(request, self.kind, id_, revision, lambda: only_waits(request.permit))

    def reply(self, request: Request, resource: R) -> Json:
        return {self.key: self.views(request, [resource])[0]}

    def views(self, request: Request, some: Sequence[R]) -> list[Json]:
        return [self.view(request, *each) for each in common.with_details(request, self.kind, some)]

    def view(self, request: Request, resource: R, details: Mapping[str, Any]) -> Json:
        values = msgspec.structs.asdict(resource)
        values |= {name: iso_time(values[name]) for name in _TIMES} | dict(details)
        view = {
            name: each.constant if each.is_constant else values[each.field]
            for name, each in self.shown.items()
        }
        for name, rule in self.seen_rules.items():
            if not request.may(rule, resource.project_id):
                del view[name]
        return view

    def _id(self, request: Request) -> str:
        return request.path[f"{self.key}_id"]

    def _record(self, verb: str) -> fields.Schema:
        given = self._given[verb]
        refused = dict.fromkeys(
            self.attributes.keys() - given.keys(),
            "setting this attribute" if verb == "create" else "changing this attribute",
        )
        return fields.record(
            {name: each.schema for name, each in given.items() if each.schema},
            [name for name, each in given.items() if each.required and verb == "create"],
            dict(sorted(refused.items())) | dict(self._unsupported or {}),
        )

    @cached_property
    def _create_body(self) -> fields.Schema:
        one = self._record("create")
        return fields.record({self.key: one, self.plural: fields.array(one, MOST_IN_BULK, 1)})

    def _fields(self, verb: str, body: Json) -> Fields:
        given = ((self._given[verb][name], value) for name, value in body.items())
        return {
            each.field: attributes.typed(each.schema or {}, value)
            for each, value in given
            if not each.is_constant
        }

    def _wanted(self, request: Request, body: Json) -> Fields:
        wanted = {"project_id": request.caller.project_id} | self._fields("create", body)
        if len({body[name] for name in ("project_id", "tenant_id") if name in body}) > 1:
            raise bad_field(f"{self.key}.tenant_id", "the same as project_id")
        if "tags" in wanted:
            wanted["tags"] = tuple(sorted(set(wanted["tags"])))
        if wanted.get("tags"):
            request.require(f"create_{self.key}:tags", wanted["project_id"])
        for field, rule in self._set_rules["create"].items():
            # To give what it would be anyway needs no right.
            if field in wanted and (wanted[field] or None) != self._defaults.get(field):
                request.require(rule, wanted["project_id"])
        return wanted

    @cached_property
    def _defaults(self) -> Mapping[str, Any]:
        known = msgspec.structs.fields(self.kind.rows.value)
        return {each.name: each.default or None for each in known if not each.required}
