"""The projects with which an image is shared."""

from collections.abc import Callable

from msgspec.structs import replace

from conductor.context import Context, read, transaction
from conductor.identity.accounts import is_project
from conductor.images.operations import find_visible
from hostler.ledger import images
from hostler.ledger.session import Reader
from hostler.model.errors import Conflict, Forbidden, NotFound, TooLarge, bad_field
from hostler.model.images import Image, Member, MemberStatus, Visibility

MOST_MEMBERS = 128

Members = dict[str, Member]


def of_image(context: Context, image_id: str) -> Members:
    """A member sees only itself, so that sharing does not tell one project of another."""
    with read(context) as db:
        image = _shared(context, db, image_id)
    members = image.members or {}
    if context.may(context.rule, image.project_id or ""):
        return members
    return {each: members[each] for each in members.keys() & {context.caller.project_id}}


def get(context: Context, image_id: str, project_id: str) -> Member:
    return _member(of_image(context, image_id), project_id)


def add(context: Context, image_id: str, project_id: str) -> Member:
    def added(image: Image, members: Members) -> Members:
        context.require(context.rule, image.project_id or "")
        if not is_known:  # a client that may not look a name up sends it as the id
            raise bad_field("member", "the ID of a project, and not its name")
        if project_id in members:
            raise Conflict(f"Image {image.id} is shared with project {project_id} already.")
        if len(members) >= MOST_MEMBERS:
            raise TooLarge(f"An image may have at most {MOST_MEMBERS} members.")
        return members | {project_id: Member(MemberStatus.PENDING, context.now, context.now)}

    with read(context) as db:
        is_known = is_project(context, db, project_id)
    return _change(context, image_id, added)[project_id]


def answer(context: Context, image_id: str, project_id: str, status: MemberStatus) -> Member:
    """Only the member may, or anyone could fill its list of images."""

    def answered(_: Image, members: Members) -> Members:
        context.require(context.rule, project_id)
        member = replace(_member(members, project_id), status=status, updated_at=context.now)
        return members | {project_id: member}

    return _change(context, image_id, answered)[project_id]


def remove(context: Context, image_id: str, member_id: str) -> None:
    def removed(image: Image, members: Members) -> Members:
        context.require(context.rule, image.project_id or "")
        _member(members, member_id)
        return {each: member for each, member in members.items() if each != member_id}

    _change(context, image_id, removed)
    context.manager.servers.cancel_builds(image_id)


def _change(
    context: Context, image_id: str, change: Callable[[Image, Members], Members]
) -> Members:
    with transaction(context) as tx:
        image = _shared(context, tx, image_id)
        members = change(image, image.members or {})
        images.save(tx, replace(image, members=members or None))
    return members


def _shared(context: Context, db: Reader, image_id: str) -> Image:
    image = find_visible(context, db, image_id)
    if image.visibility is not Visibility.SHARED:
        raise Forbidden(
            f"Image {image.id} is {image.visibility}, and only a shared image has members."
        )
    return image


def _member(members: Members, project_id: str) -> Member:
    if project_id not in members:
        raise NotFound(f"The image has no member {project_id}.")
    return members[project_id]
