"""What a user may write on an image. A create and an update pass the same checks."""

from msgspec.structs import replace

from conductor.api.framework import bodies, fields
from conductor.api.framework.routes import Json, Request
from conductor.api.image.views import view
from hostler.model.errors import Forbidden, Invalid, bad_field
from hostler.model.images import DISK_FORMATS, SIMULATED_ONLY, Image, ImageStatus
from hostler.model.specs import settings, vocabulary

MOST_TAGS = 128
MOST_PROPERTIES = 128
MOST_VALUE_CHARACTERS = 4096  # each server keeps a copy of its image's properties

_WRITABLE = {
    "name": fields.nullable(fields.text()),
    "visibility": fields.choice("private", "public")
    | {"description": "private or public; Hostler does not support shared or community images"},
    "owner": fields.nullable(fields.text(1, 64)),
    "protected": fields.BOOLEAN,
    "os_hidden": fields.BOOLEAN,
    "tags": fields.array(fields.text(1), MOST_TAGS),
    "disk_format": fields.nullable(fields.choice(*DISK_FORMATS)),
    "container_format": fields.nullable(fields.choice("bare")),
    "min_disk": fields.integer(),
    "min_ram": fields.integer(),
}
FIELDS = frozenset(view(Image(id="", name=None))) | {"locations", "direct_url", "stores"}
_READ_ONLY = FIELDS - _WRITABLE.keys()
_check_fields = bodies.validator({"type": "object", "properties": _WRITABLE})


def edited(request: Request, image: Image, wanted: Json) -> Image:
    """The image whose view is `wanted`."""
    before = view(image)
    changed = {key: value for key, value in wanted.items() if value != before.get(key)}
    _check_fields(wanted)
    _check_allowed(request, image, changed)
    properties = {key: _text(key, value) for key, value in wanted.items() if key not in FIELDS}
    _check_properties(image, properties)
    return replace(
        image,
        name=wanted["name"],
        public=wanted["visibility"] == "public",
        project_id=wanted["owner"],
        protected=fields.is_true(wanted["protected"]),
        hidden=fields.is_true(wanted["os_hidden"]),
        tags=tuple(sorted(set(wanted["tags"]))),
        disk_format=wanted["disk_format"],
        container_format=wanted["container_format"],
        min_disk_gb=int(wanted["min_disk"]),
        min_memory_mb=int(wanted["min_ram"]),
        properties=properties,
    )


def _check_allowed(request: Request, image: Image, changed: Json) -> None:
    for key in changed:
        if key in _READ_ONLY:
            raise Forbidden(f"An image's {key} is read-only.")
        if key in ("disk_format", "container_format") and image.status is not ImageStatus.QUEUED:
            raise Forbidden(f"An image's {key} can change only while it is queued.")
    if changed.get("visibility") == "public":
        request.require("publicize_image", image.project_id or "")
    if "owner" in changed and not request.is_admin:
        raise Forbidden("Only an admin may give an image to another owner.")


def _text(key: str, value: object) -> str:
    """The SDK sends the properties that it knows as numbers or booleans."""
    if not 0 < len(key) <= 255:
        raise Invalid("The name of an image's property must have 1 to 255 characters.")
    if not isinstance(value, str | int) or len(str(value)) > MOST_VALUE_CHARACTERS:
        raise bad_field(key, f"a string of at most {MOST_VALUE_CHARACTERS} characters")
    return str(value)


def _check_properties(image: Image, properties: dict[str, str]) -> None:
    if len(properties) > MOST_PROPERTIES:
        raise Invalid(f"An image may have at most {MOST_PROPERTIES} properties.")
    for key, text in properties.items() - image.properties.items():
        term = vocabulary.of_property(key)
        if isinstance(term, vocabulary.Term):
            settings.read(term, key, text, of_image=True)
        elif term is not vocabulary.NoTerm.FOREIGN:
            raise Invalid(f"Hostler does not support the image property {key}.")
    if image.data is None and image.status in (ImageStatus.ACTIVE, ImageStatus.DEACTIVATED):
        for key, text in (SIMULATED_ONLY.items() & image.properties.items()) - properties.items():
            raise Forbidden(f"Image {image.id} has no data, so its {key} must stay {text}.")
