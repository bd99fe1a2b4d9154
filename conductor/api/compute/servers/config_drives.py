"""The fields of a create or a rebuild that go to the guest's config drive."""

import base64

from conductor.api.framework import fields
from conductor.api.framework.bodies import bad_field

MOST_USER_DATA = 65_535  # characters of base64

KEY_NAME = fields.NAME
USER_DATA = fields.text(0, MOST_USER_DATA) | {
    "description": f"base64 of at most {MOST_USER_DATA} characters"
}


def decoded(user_data: str | None, field: str) -> bytes | None:
    """Line breaks are passed over, since `base64` writes them. Empty user data is none."""
    try:
        return base64.b64decode("".join((user_data or "").split()), validate=True) or None
    except ValueError:
        raise bad_field(field, USER_DATA["description"]) from None


def encoded(user_data: bytes | None) -> str | None:
    return None if user_data is None else base64.b64encode(user_data).decode()
