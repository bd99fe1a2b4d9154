"""`If-Match: revision_number=N` makes a change depend on the resource's revision."""

import re

from conductor.api.framework.routes import Request
from hostler.model.errors import Invalid

_CONSTRAINT = re.compile(r"revision_number=([0-9]{1,18})")


def wanted_revision(request: Request) -> int | None:
    header = (request.header("If-Match") or "*").strip().strip('"')
    if match := _CONSTRAINT.fullmatch(header):
        return int(match[1])
    if header != "*":
        raise Invalid("If-Match must be of the form revision_number=N.")
    return None
