"""A submission's `requirements` and `rank`."""

from conductor.api.framework import fields
from conductor.api.framework.routes import Json, Request
from hostler.model.errors import Forbidden
from hostler.model.expressions import (
    MOST_CHARACTERS,
    check_rank,
    check_requirements,
    reads_host_names,
)
from hostler.model.needs import Hints

_HOST_RULE = "compute:servers:create:requested_destination"

FIELDS = dict.fromkeys(("requirements", "rank"), fields.text(0, MOST_CHARACTERS))


def hints_of(request: Request, given: Json) -> Hints:
    requirements, rank = given.get("requirements", ""), given.get("rank", "")
    if not requirements and not rank:
        return Hints()
    check_requirements(requirements)
    check_rank(rank)
    if reads_host_names(requirements, rank) and not request.may(_HOST_RULE):
        raise Forbidden(
            f"requirements or rank reads a host's name, and policy does not allow {_HOST_RULE} "
            "to be performed."
        )
    return Hints(requirements=requirements.strip() or None, rank=rank.strip() or None)
