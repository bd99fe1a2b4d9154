"""The attributes of a resource: how each is given, who may set or see it, and how it is shown."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from conductor.api.framework import fields
from conductor.api.framework.fields import Schema
from conductor.networking.common import MOST_TAGS

ID = fields.text(1, 64)
PROJECT_ID = fields.text(1, 64)
ADDRESS = fields.text(1, 64)  # or a prefix. Its operation parses it
IP_VERSION = fields.integer(4, 6) | {"enum": [4, 6, "4", "6"], "description": "4 or 6"}
TAG = fields.matching("[^,]+", "1 to 255 characters, with no comma")
TAGS = fields.array(TAG, MOST_TAGS)


@dataclass(frozen=True)
class Attribute:
    name: str
    schema: Schema | None = None  # with none, it cannot be given
    _: KW_ONLY
    field: str = ""  # its name in the model, in details and in conditions, if that differs
    required: bool = False
    create: bool = True  # whether a create may give it
    update: bool = True
    shown: bool = True
    constant: Any = ...  # what it always is. It is not passed on, so its schema must allow no more
    set_by: str | None = None  # the default of the rules create_KIND:NAME and update_KIND:NAME
    seen_by: str | None = None  # the default of the rule get_KIND:NAME

    def __post_init__(self) -> None:
        object.__setattr__(self, "field", self.field or self.name)

    @property
    def is_constant(self) -> bool:
        return self.constant is not ...


# Every resource has these.
STANDARD = (
    Attribute("id"),
    Attribute("project_id", PROJECT_ID, update=False),
    Attribute("tenant_id", PROJECT_ID, update=False, field="project_id"),
)
NAME = Attribute("name", fields.text())
# All but RBAC policies have these.
DESCRIBED = (
    Attribute("description", fields.text()),
    Attribute("tags", TAGS, update=False),
    Attribute("created_at"),
    Attribute("updated_at"),
    Attribute("revision_number"),
)


def kinds_of(schema: Schema | None) -> list[str]:
    kinds = (schema or {}).get("type", [])
    return [kinds] if isinstance(kinds, str) else list(kinds)


def typed(schema: Schema, value: Any) -> Any:
    """A valid value as the model holds it. Clients may send a boolean or a number as text."""
    if isinstance(value, list):
        return tuple(typed(schema.get("items", {}), each) for each in value)
    if isinstance(value, dict):
        inner = schema.get("properties", {})
        return {name: typed(inner.get(name, {}), each) for name, each in value.items()}
    if value is not None and "boolean" in kinds_of(schema):
        return fields.is_true(value)
    is_integer = kinds_of(schema)[:1] == ["integer"]
    return int(value) if is_integer and value is not None else value
