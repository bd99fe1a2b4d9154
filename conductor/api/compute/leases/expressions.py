"""A submission's `requirements` and `rank`."""

from conductor.api import fields
from conductor.api.call import Call, Json
from hostler.model.errors import Forbidden
from hostler.model.expressions import MOST_CHARACTERS
from hostler.model.expressions.attributes import Text
from hostler.model.expressions.parsing import parse_rank, parse_requirements
from hostler.model.expressions.trees import attributes_in
from hostler.model.needs import Hints

_HOST_RULE = "compute:servers:create:requested_destination"
_PARSERS = {"requirements": parse_requirements, "rank": parse_rank}

FIELDS = dict.fromkeys(_PARSERS, fields.text(0, MOST_CHARACTERS))


def hints_of(call: Call, given: Json) -> Hints:
    texts: dict[str, str] = {}
    for field, parse in _PARSERS.items():
        if field not in given or (tree := parse(given[field])) is None:
            continue
        # Whoever reads names can choose a host, and can learn the hosts' names by trial.
        if Text.NAME in attributes_in(tree) and not call.may(_HOST_RULE):
            raise Forbidden(
                f"{field} reads a host's name, and policy does not allow {_HOST_RULE} "
                "to be performed."
            )
        texts[field] = given[field].strip()
    return Hints(requirements=texts.get("requirements"), rank=texts.get("rank"))
