"""JSON schemas of the replies. The `glance` command and Horizon build their forms from these."""

from conductor.api.framework.routes import Json, Request, Route
from conductor.api.image.images import LIST_RULE
from hostler.model.errors import NotFound
from hostler.model.images import DISK_FORMATS, ImageStatus, MemberStatus, Visibility


def _field(kinds: str, description: str, **more: object) -> Json:
    listed = kinds.split()
    return {"type": listed if len(listed) > 1 else kinds, "description": description, **more}


def _fixed(kinds: str, description: str, **more: object) -> Json:
    return _field(kinds, description, readOnly=True, **more)


def _links(**fields: str) -> list[Json]:
    return [{"rel": relation, "href": f"{{{field}}}"} for relation, field in fields.items()]


_IMAGE = {
    "name": "image",
    "properties": {
        "id": _field("string", "Its id, which is a UUID."),
        "name": _field("null string", "Its name, which need not be unique.", maxLength=255),
        "status": _fixed("string", "Whether it has its data.", enum=list(ImageStatus)),
        "visibility": _field("string", "Who may use it.", enum=list(Visibility)),
        "owner": _field("null string", "The id of its project.", maxLength=64),
        "protected": _field("boolean", "If true, it cannot be deleted."),
        "os_hidden": _field("boolean", "If true, lists leave it out."),
        "tags": _field("array", "Words to find it by.", items={"type": "string", "maxLength": 255}),
        "disk_format": _field("null string", "Its data's format.", enum=[None, *DISK_FORMATS]),
        "container_format": _field("null string", "What wraps its disk.", enum=[None, "bare"]),
        "min_disk": _field("integer", "The least root disk that boots it, in GiB."),
        "min_ram": _field("integer", "The least memory that boots it, in MiB."),
        "size": _fixed("null integer", "The bytes of its file."),
        "virtual_size": _fixed("null integer", "The bytes of the disk that a guest sees."),
        "checksum": _fixed("null string", "The MD5 sum of its file."),
        "os_hash_algo": _fixed("null string", "The algorithm of os_hash_value."),
        "os_hash_value": _fixed("null string", "The hash of its file."),
        "created_at": _fixed("string", "When it was made."),
        "updated_at": _fixed("string", "When it last changed."),
        "self": _fixed("string", "The path of its record."),
        "file": _fixed("string", "The path of its data."),
        "schema": _fixed("string", "The path of this schema."),
    },
    "additionalProperties": {"type": "string"},
    "links": _links(self="self", enclosure="file", describedby="schema"),
}
_MEMBER = {
    "name": "member",
    "properties": {
        "image_id": _field("string", "The image that is shared."),
        "member_id": _field("string", "The project with which it is shared."),
        "status": _field("string", "That project's answer.", enum=list(MemberStatus)),
        "created_at": _fixed("string", "When it was shared."),
        "updated_at": _fixed("string", "When the answer last changed."),
        "schema": _fixed("string", "The path of this schema."),
    },
}


def _list_of(item: Json, **links: str) -> Json:
    name = f"{item['name']}s"
    paths = {field: {"type": "string"} for field in links.values()}
    return {
        "name": name,
        "properties": {name: {"type": "array", "items": item}, **paths},
        "links": _links(**links),
    }


_SCHEMAS = {
    "image": _IMAGE,
    "images": _list_of(_IMAGE, first="first", next="next", describedby="schema"),
    "member": _MEMBER,
    "members": _list_of(_MEMBER, describedby="schema"),
}


def show(request: Request, schema: str) -> Json:
    if schema not in _SCHEMAS:
        raise NotFound(f"There is no schema {schema}. There are: {', '.join(_SCHEMAS)}.")
    return _SCHEMAS[schema]


ROUTES = [Route("GET", "/v2/schemas/{schema}", LIST_RULE, show)]
