"""The Idempotency-Key header."""

import re
from hashlib import sha256

import msgspec

from conductor.api.framework.routes import Request
from hostler.model.errors import Invalid
from hostler.model.idempotency_keys import IdempotencyKey

HEADER = "Idempotency-Key"

_KEY = re.compile(r"[ -~]{1,255}")


def key_of(request: Request) -> IdempotencyKey | None:
    """Bodies that differ only in spacing or in the order of their fields are the same."""
    if (text := request.header(HEADER)) is None:
        return None
    text = text.strip()
    if len(text) > 1 and text[0] == text[-1] == '"':  # some clients quote it, and some do not
        text = text[1:-1]
    if not _KEY.fullmatch(text):
        raise Invalid(f"{HEADER} must be 1 to 255 printable ASCII characters.")
    return IdempotencyKey(
        id=_digest(request.caller.project_id, request.caller.user_id, text),
        fingerprint=_digest(request.rule, request.path, request.body),
    )


def _digest(*parts: object) -> str:
    return sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()
