"""A plain planner to hold the real one against: one host at a time, and nothing kept.

To add a rule, write its function and list it in FILTERS or WEIGHERS under its entry point's name.
"""

from collections import Counter
from typing import NamedTuple

from msgspec.structs import replace

from hostler.model.groups import Policy
from tests.unit.scheduler.build import DEFAULT_ZONE

_ROUNDING = 1e-7  # sums in another order may differ by this much


class Ask(NamedTuple):
    """One server of a demand, and the cloud as it finds it."""

    demand: object
    members: Counter
    hosts: dict

    @property
    def policy(self):
        return self.demand.group.policy if self.demand.group else None


def in_zone(host, ask):
    return ask.demand.shape.zone in (None, host.inventory.availability_zone or DEFAULT_ZONE)


def affine(host, ask):
    return ask.policy is not Policy.AFFINITY or not ask.members or host.name in ask.members


def anti_affine(host, ask):
    if ask.policy is not Policy.ANTI_AFFINITY:
        return True
    return ask.members[host.name] < (ask.demand.group.max_server_per_host or 1)


def up(host, ask):
    return host.heard and not host.forced_down


def enabled(host, ask):
    return not host.disabled


def untried(host, ask):
    return ask.demand.retry is None or host.name not in ask.demand.retry.failed_hosts


def fits(resource):
    def rule(host, ask):
        need = getattr(ask.demand.shape.amounts, resource)
        return need <= _free(host, resource) and need <= getattr(host.inventory.total, resource)

    return rule


def free_share(resource):
    def rule(host, ask):
        largest = max(getattr(other.capacity, resource) for other in ask.hosts.values())
        return _free(host, resource) / largest if largest else 0

    return rule


def build_failure(host, ask):
    return -host.failed_builds


def soft_affinity(host, ask):
    return ask.members[host.name] if ask.policy is Policy.SOFT_AFFINITY else 0


def soft_anti_affinity(host, ask):
    return -ask.members[host.name] if ask.policy is Policy.SOFT_ANTI_AFFINITY else 0


# In the order in which a refusal counts them.
FILTERS = {
    "availability_zone": in_zone,
    "affinity": affine,
    "down": up,
    "disabled": enabled,
    "retry": untried,
    "cpu": fits("cpu_milli"),
    "memory": fits("memory_mb"),
    "disk": fits("disk_mb"),
    "anti_affinity": anti_affine,
}
WEIGHERS = {
    "cpu": free_share("cpu_milli"),
    "ram": free_share("memory_mb"),
    "disk": free_share("disk_mb"),
    "build_failure": build_failure,
    "soft_affinity": soft_affinity,
    "soft_anti_affinity": soft_anti_affinity,
}


class ScalarPlanner:
    def __init__(self, hosts, conf):
        self.hosts = {host.name: host for host in hosts}
        options = conf.filter_scheduler
        self._multipliers = {name: options[f"{name}_weight_multiplier"] for name in WEIGHERS}
        self._subset_size = options.host_subset_size

    def room(self, demand, members):
        """How many of the servers can be placed at best, whatever the weights."""
        ask = self._ask(demand, members)
        each = [_room_on(name, ask) for name in self.hosts]
        most = max(each, default=0) if ask.policy is Policy.AFFINITY else sum(each)
        return min(most, demand.count)

    def plan(self, demand, members, tie_breaks=()):
        """The hosts, and how many hosts each filter removed for the first server left over.

        Where several hosts are right, the one in `tie_breaks` is taken if it is among them.
        """
        ask, chosen = self._ask(demand, members), []
        wishes = iter(tie_breaks)
        while len(chosen) < demand.count and (best := self._best(ask, first=not chosen)):
            wish = next(wishes, None)
            chosen.append(wish if wish in best else best[0])
            ask = _after_claim(chosen[-1], ask)
        removed = None
        if len(chosen) < demand.count:
            removed = Counter(_objection(host, ask) for host in ask.hosts.values())
        if len(chosen) < demand.min_count:
            return (), removed
        self.hosts = ask.hosts
        if demand.group:
            members.update(chosen)
        return tuple(chosen), removed

    def _ask(self, demand, members):
        ask = Ask(demand, +members, self.hosts)
        if not (demand.retry and demand.retry.named_hosts):
            return ask
        seen = Counter(demand.retry.named_hosts)
        return ask._replace(members=seen if ask.policy is Policy.AFFINITY else seen | members)

    def _best(self, ask, first):
        names = [name for name, host in ask.hosts.items() if not _objection(host, ask)]
        if not names:
            return []
        if first and ask.policy is Policy.AFFINITY:
            room = {name: _room_on(name, ask) for name in names}
            names = [name for name in names if room[name] == max(room.values())]
        scores = {name: self._score(ask.hosts[name], ask) for name in names}
        bar = sorted(scores.values(), reverse=True)[: self._subset_size][-1]
        return [name for name in names if scores[name] >= bar - _ROUNDING]

    def _score(self, host, ask):
        return sum(self._multipliers[name] * rule(host, ask) for name, rule in WEIGHERS.items())


def _free(host, resource):
    return max(0, getattr(host.capacity, resource) - getattr(host.used, resource))


def _objection(host, ask):
    return next((name for name, rule in FILTERS.items() if not rule(host, ask)), None)


def _after_claim(name, ask):
    host = ask.hosts[name]
    claimed = replace(host, used=host.used + ask.demand.shape.amounts)
    members = Counter([name])
    if ask.policy is not Policy.AFFINITY:  # affine servers of one demand stay together
        members += ask.members
    return Ask(ask.demand, members, ask.hosts | {name: claimed})


def _room_on(name, ask):
    count = 0
    while count < ask.demand.count and not _objection(ask.hosts[name], ask):
        ask, count = _after_claim(name, ask), count + 1
    return count
