"""What a project may have in the ledger beyond what its quotas count."""

from collections import Counter
from collections.abc import Collection, Container

import msgspec
from msgspec import Struct
from oslo_config.cfg import ConfigOpts

from conductor.servers.validate import CreateRequest
from hostler.ledger import servers
from hostler.ledger.session import Transaction
from hostler.model.errors import Invalid, Overloaded, OverQuota
from hostler.model.quotas import UNLIMITED, Limits, Usage
from hostler.model.servers import Spec, State

MOST_SPEC_MIB = 16  # of one create: each of its servers has a copy
_LEAST_ERRORS = 50


class LimitOptions(Struct, frozen=True, kw_only=True):
    max_backlog: int
    max_error_servers: int
    max_open_leases: int
    max_waiting_servers: int
    max_days_ahead: float

    @classmethod
    def of(cls, conf: ConfigOpts) -> "LimitOptions":
        return cls(
            max_backlog=conf.conductor.max_backlog,
            max_error_servers=conf.conductor.max_error_servers,
            max_open_leases=conf.leases.max_open,
            max_waiting_servers=conf.leases.max_waiting_servers,
            max_days_ahead=conf.leases.max_days_ahead,
        )


class ProjectLimits:
    """For one batch of orders."""

    def __init__(
        self,
        tx: Transaction,
        project_ids: Collection[str],
        options: LimitOptions,
        overrun: Container[str],
    ) -> None:
        self._tx, self._options, self._overrun = tx, options, overrun
        self._errors = servers.count_in_state(tx, State.ERROR, project_ids)
        self._unbuilt: dict[str, int] = {}
        self._added: Counter[str] = Counter()

    def check(self, order: CreateRequest, spec: Spec, quotas: Limits, usage: Usage) -> None:
        project_id = order.caller.project_id
        if project_id in self._overrun:
            raise Overloaded(
                "The project deletes servers faster than they can be purged ([retention] "
                "max_deleted_servers). Nothing was created; try again later."
            )
        errors, allowed = self._errors.get(project_id, 0), self._errors_allowed(quotas)
        if errors >= allowed:
            raise OverQuota(
                f"Quota exceeded for servers in ERROR: the project has {errors}, and can create "
                f"none while it has {allowed} or more. Delete some of them."
            )
        if order.terms and usage.instances >= self._options.max_waiting_servers:
            self._check_waiting(project_id)
        if order.max_count > 1:
            _check_size(order.max_count, spec)

    def add(self, project_id: str, count: int) -> None:
        self._added[project_id] += count

    def _errors_allowed(self, quotas: Limits) -> int:
        """A project whose whole quota has failed must be able to try again."""
        most = self._options.max_error_servers
        # Each server has a vCPU, so either quota bounds their number.
        bounds = [quotas[name] for name in ("instances", "cores") if quotas[name] != UNLIMITED]
        return min(most, max(_LEAST_ERRORS, 2 * min(bounds, default=most)))

    def _check_waiting(self, project_id: str) -> None:
        if project_id not in self._unbuilt:
            counted = servers.count_in_state(self._tx, State.BUILDING, [project_id])
            self._unbuilt[project_id] = counted.get(project_id, 0)
        if self._unbuilt[project_id] + self._added[project_id] >= self._options.max_waiting_servers:
            raise Overloaded(
                "Too many of the project's servers wait to start ([leases] max_waiting_servers). "
                "Nothing was created; try again later."
            )


def _check_size(count: int, spec: Spec) -> None:
    most = MOST_SPEC_MIB * 2**20 // len(msgspec.json.encode(spec))
    if count > most:
        raise Invalid(
            f"Each server keeps a copy of its image's properties, its extra specs and its hints, "
            f"and one create may store {MOST_SPEC_MIB} MiB of them. Ask for at most {most} servers."
        )
