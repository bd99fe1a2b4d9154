"""The tags of projects."""

from collections.abc import Callable, Collection

from msgspec.structs import replace

from conductor.context import Context
from conductor.identity.accounts import changing, find_project, get_project
from hostler.ledger import identity
from hostler.model.errors import Invalid, NotFound

MOST_TAGS = 80

Tags = tuple[str, ...]


def check(context: Context, project_id: str, tag: str) -> None:
    _with_tag(get_project(context, project_id).tags, tag)


def add(context: Context, project_id: str, tag: str) -> None:
    _edit(context, project_id, lambda tags: {*tags, tag})


def remove(context: Context, project_id: str, tag: str) -> None:
    _edit(context, project_id, lambda tags: {*_with_tag(tags, tag)} - {tag})


def set_all(context: Context, project_id: str, tags: Collection[str]) -> Tags:
    return _edit(context, project_id, lambda _: {*tags})


def _edit(context: Context, project_id: str, edit: Callable[[Tags], set[str]]) -> Tags:
    with changing(context) as tx:
        project = find_project(context, tx, project_id)
        tags = tuple(sorted(edit(project.tags)))
        if len(tags) > MOST_TAGS:
            raise Invalid(f"A project may have {MOST_TAGS} tags at most.")
        identity.save_project(tx, replace(project, tags=tags))
    return tags


def _with_tag(tags: Tags, tag: str) -> Tags:
    if tag not in tags:
        raise NotFound(f"Could not find project tag: {tag}.")
    return tags
