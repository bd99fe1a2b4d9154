"""Limits on how many servers, or builds, a host has."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np
from oslo_config.cfg import ConfigOpts

from hostler.model.aggregates import lowest
from scheduler.rules import Filter, Hosts, Ints, Mask, Outlook, Reason, Request

_NO_LIMIT = 2**31


class LimitFilter(Filter):
    """The option of [filter_scheduler] sets the limit, unless an aggregate key of its name does."""

    shape_only = True
    key: ClassVar[str]
    code: ClassVar[str]
    what: ClassVar[str]

    def __init__(self, conf: ConfigOpts) -> None:
        limit: int | None = conf.filter_scheduler[self.key]
        self._usual = _NO_LIMIT if limit is None else limit

    @abstractmethod
    def counts(self, hosts: Hosts) -> Ints:
        """Each claim adds one."""

    def in_use(self, fleet: Hosts) -> bool:
        return self._usual != _NO_LIMIT or self.key in fleet.label_keys()

    def passes(self, hosts: Hosts, request: Request) -> Mask:
        return self.room(hosts, request) > 0

    def room(self, hosts: Hosts, request: Request) -> Ints:
        return self._limits(hosts) - self.counts(hosts)

    def shortfall(self, hosts: Hosts, request: Request) -> Ints:
        return np.where(self._limits(hosts) > 0, -self.room(hosts, request), _NO_LIMIT)

    def reasons(self, host: Hosts, request: Request) -> list[Reason]:
        """The need is the count with this server, and the supply is the limit."""
        need, limit = int(self.counts(host)[0]) + 1, int(self._limits(host)[0])
        wants = f"a host below its limit of {self.what}"
        if limit == 0:
            return [Reason(self.code, need, limit, Outlook.NEVER, wants, "allows none")]
        return [Reason(self.code, need, limit, Outlook.NOT_NOW, wants, "has reached it")]

    def _limits(self, hosts: Hosts) -> Ints:
        limits = hosts.labels().number(lambda labels: lowest(labels, self.key, self._usual))
        return limits.clip(0, _NO_LIMIT).astype(np.int64)


class NumInstancesFilter(LimitFilter):
    """A host takes no more servers than `max_instances_per_host`."""

    order = 130
    key = "max_instances_per_host"
    code = "instance-limit"
    what = "servers"

    def counts(self, hosts: Hosts) -> Ints:
        return hosts.claims()


class IoOpsFilter(LimitFilter):
    """A host has no more builds under way than `max_io_ops_per_host`."""

    reads_builds = True
    order = 140
    key = "max_io_ops_per_host"
    code = "io-ops-limit"
    what = "builds under way"

    def counts(self, hosts: Hosts) -> Ints:
        return hosts.builds()
