"""The base classes of placement rules, and what a rule is told of a request."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
from msgspec import Struct, field
from oslo_config.cfg import ConfigOpts

from hostler.model.decisions import Reason
from hostler.model.groups import Group, Policy
from hostler.model.resources import Amounts
from scheduler.fleet import Hosts, Ints, Mask, Scores


class Shape(Struct, frozen=True):
    """The part of a request that many requests have in common."""

    amounts: Amounts
    zone: str | None = None


class Request(Struct, frozen=True):
    """One server that needs a host."""

    shape: Shape
    failed_hosts: tuple[str, ...] = ()
    group: Group | None = None
    # With a group: its members on each host of the fleet. Read it through `Hosts.pick`.
    members: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    has_members: bool = False  # on any host, even one that the fleet does not know

    @property
    def policy(self) -> Policy | None:
        return self.group.policy if self.group else None


class Rule:
    """A rule's answer for one host must not depend on which other hosts it is asked about."""

    # True for a rule that reads nothing of a request but its shape. It is then told nothing
    # else, and its answer for a host is kept until that host changes.
    shape_only: ClassVar[bool] = False

    def __init__(self, conf: ConfigOpts) -> None:
        """Read options here: a rule does no I/O, and keeps nothing between requests."""

    def applies(self, request: Request) -> bool:
        """The other methods are called only for requests to which the rule applies."""
        return True


class Filter(Rule, ABC):
    # A refusal names the filter that removed the last hosts, taking filters in this order.
    order: ClassVar[int] = 500

    @abstractmethod
    def passes(self, hosts: Hosts, request: Request) -> Mask:
        """Which of the hosts may take the server."""

    @abstractmethod
    def reason(self, host: Hosts, request: Request) -> Reason:
        """Why `host`, a view of one host that does not pass, is turned down."""

    @abstractmethod
    def sentence(self, reason: Reason, count: int) -> str:
        """Tell the owner, in about 90 characters and naming no host, why the last `count` hosts
        were turned down. `reason` is that of the nearest miss."""

    def nearest(self, hosts: Hosts, request: Request) -> int:
        """The position of the nearest miss among hosts that do not pass."""
        return 0

    def room(self, hosts: Hosts, request: Request) -> Ints | None:
        """How many such servers each passing host could take, or None if there is no limit."""
        return None


class Weigher(Rule, ABC):
    multiplier: float = 1.0

    @abstractmethod
    def scores(self, hosts: Hosts, request: Request) -> Scores | Ints:
        """Finite values, which the planner multiplies by `multiplier`. The highest sum wins."""


def hosts_left(count: int) -> str:
    """The subject of a filter's sentence, in the singular."""
    return "the one host left" if count == 1 else f"each of the {count} hosts left"
