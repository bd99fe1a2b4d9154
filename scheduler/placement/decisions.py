"""A plan, together with the explanation of whatever it leaves out."""

import logging
from collections.abc import Mapping

from msgspec import Struct

from hostler.model.decisions import Refusal
from scheduler.explain import refusals
from scheduler.placement.planner import Placement, Planner
from scheduler.placement.request_specs import RequestSpec
from scheduler.rules import Request

LOG = logging.getLogger(__name__)


class Decision(Struct, frozen=True):
    """The places of a demand's first servers, in order. `refusal` speaks for the others."""

    placed: list[Placement]
    refusal: Refusal | None = None

    @property
    def hosts(self) -> tuple[str, ...]:
        return tuple(placement.host for placement in self.placed)


def decide(
    planner: Planner, demand: RequestSpec, members: Mapping[str, int], advice: refusals.Suggestions
) -> Decision:
    """What is placed stays claimed in the planner's fleet."""
    explained: list[Refusal] = []

    def explain(request: Request, placed: int) -> None:
        filters = planner.scorer.filters(request)
        explained.append(refusals.explain(planner.fleet, filters, request, demand, placed, advice))

    try:
        return Decision(planner.plan(demand, members, explain), *explained)
    except Exception as error:
        # Left waiting, the demand would be the oldest of every batch, and fail each of them.
        LOG.exception("A placement rule failed")
        return Decision([], refusals.rule_failed(planner.fleet, demand, error))
