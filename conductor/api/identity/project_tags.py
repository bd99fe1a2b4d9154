"""The tags of projects, and the filters by them."""

import re
from collections.abc import Callable

from conductor.api.framework import fields
from conductor.api.framework.routes import Json, Reply, Request, Route
from conductor.api.framework.wire import in_url
from conductor.api.identity.common import rule
from conductor.identity import accounts, project_tags
from conductor.identity.project_tags import MOST_TAGS
from conductor.policy import ADMIN, READER
from hostler.model.errors import bad_field, bad_parameter
from hostler.model.identity import Project

_TAG, _TAG_FORM = "[^,/]{1,255}", "1 to 255 characters, with no comma or slash"
TAGS = fields.array(fields.matching(_TAG, _TAG_FORM), MOST_TAGS)

# Each is given the tags that the query names, and the project's.
FILTERS: dict[str, Callable[[set[str], tuple[str, ...]], bool]] = {
    "tags": lambda named, own: named.issubset(own),
    "tags-any": lambda named, own: not named.isdisjoint(own),
    "not-tags": lambda named, own: not named.issubset(own),
    "not-tags-any": lambda named, own: named.isdisjoint(own),
}


def filter_of(request: Request) -> Callable[[Project], bool]:
    tests = []
    for name, test in FILTERS.items():
        named = {tag for text in request.query.texts(name) for tag in text.split(",") if tag}
        if len(named) > MOST_TAGS:
            raise bad_parameter(name, f"at most {MOST_TAGS} tags")
        if named:
            tests.append((test, named))
    return lambda project: all(test(named, project.tags) for test, named in tests)


def index(request: Request, project_id: str) -> Json:
    return {"tags": accounts.get_project(request, project_id).tags}


def update_all(request: Request, project_id: str) -> Json:
    return {"tags": project_tags.set_all(request, project_id, request.body["tags"])}


def delete_all(request: Request, project_id: str) -> None:
    project_tags.set_all(request, project_id, ())


def create(request: Request, project_id: str, tag: str) -> Reply:
    if not re.fullmatch(_TAG, tag):
        raise bad_field("tag", _TAG_FORM)
    project_tags.add(request, project_id, tag)
    location = f"{request.service_url}/v3/projects/{project_id}/tags/{in_url(tag)}"
    return Reply(headers={"Location": location})


_ALL = "/v3/projects/{project_id}/tags"
_ONE = _ALL + "/{tag}"
_UPDATE = fields.wrapped("tags", TAGS)

ROUTES = [
    Route("GET", _ALL, rule("list_project_tags", READER), index),
    Route("PUT", _ALL, rule("update_project_tags", ADMIN), update_all, body=_UPDATE),
    Route("DELETE", _ALL, rule("delete_project_tags", ADMIN), delete_all, status=204),
    Route("GET", _ONE, rule("get_project_tag", READER), project_tags.check, status=204),
    Route("HEAD", _ONE, rule("get_project_tag", READER), project_tags.check, status=204),
    Route("PUT", _ONE, rule("create_project_tag", ADMIN), create, status=201),
    Route("DELETE", _ONE, rule("delete_project_tag", ADMIN), project_tags.remove, status=204),
]
