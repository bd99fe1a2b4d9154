"""Sharing an image with other projects."""

from conductor.api.framework import fields
from conductor.api.framework.routes import Json, Request, Route
from conductor.api.image.images import ONE
from conductor.images import members
from conductor.policy import MEMBER, READER, define
from hostler.model.images import Member, MemberStatus
from hostler.model.text.times import iso_time

_PROJECT = fields.text(1, 64)
_ADD = fields.wrapped("member", _PROJECT)
# The SDK repeats the member that the path names.
_ANSWER = fields.record({"status": fields.choice(*MemberStatus), "member": _PROJECT}, ["status"])


def index(request: Request, image_id: str) -> Json:
    found = members.of_image(request, image_id)
    return {
        "members": [_view(image_id, project_id, found[project_id]) for project_id in sorted(found)],
        "schema": "/v2/schemas/members",
    }


def show(request: Request, image_id: str, member_id: str) -> Json:
    return _view(image_id, member_id, members.get(request, image_id, member_id))


def add(request: Request, image_id: str) -> Json:
    member_id = request.body["member"]
    return _view(image_id, member_id, members.add(request, image_id, member_id))


def answer(request: Request, image_id: str, member_id: str) -> Json:
    status = MemberStatus(request.body["status"])
    return _view(image_id, member_id, members.answer(request, image_id, member_id, status))


def _view(image_id: str, member_id: str, member: Member) -> Json:
    return {
        "image_id": image_id,
        "member_id": member_id,
        "status": member.status.value,
        "created_at": iso_time(member.created_at),
        "updated_at": iso_time(member.updated_at),
        "schema": "/v2/schemas/member",
    }


_ALL, _ONE = f"{ONE}/members", ONE + "/members/{member_id}"
ROUTES = [
    Route("GET", _ALL, define("get_members", READER), index),
    Route("POST", _ALL, define("add_member", MEMBER), add, body=_ADD),
    Route("GET", _ONE, define("get_member", READER), show),
    Route("PUT", _ONE, define("modify_member", MEMBER), answer, body=_ANSWER),
    Route("DELETE", _ONE, define("delete_member", MEMBER), members.remove, status=204),
]
