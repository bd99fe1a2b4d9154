"""Builds the scheduler's objects, so that only this module knows their signatures."""

import itertools
from collections import Counter
from random import Random

from hostler.conf import defaults
from hostler.model.hosts import Host
from scheduler.demands import Demand
from scheduler.fleet import Fleet
from scheduler.loading import RuleSet, load_rules
from scheduler.placer import Placer
from scheduler.planner import Planner
from scheduler.rules import Shape
from tests.support import values

DEFAULT_ZONE = "main"
_ids = itertools.count(1)


def conf(built_only=False, **filter_scheduler):
    return defaults(
        DEFAULT={"default_availability_zone": DEFAULT_ZONE},
        filter_scheduler=filter_scheduler,
        workarounds={"disable_group_policy_claims": built_only},
    )


DEFAULTS = conf()
_DEFAULT_RULES = load_rules(DEFAULTS)


def rules(options=DEFAULTS, filters=None, weighers=None):
    """The installed rules, and then these."""
    installed = _DEFAULT_RULES if options is DEFAULTS else load_rules(options)
    return RuleSet(installed.filters | (filters or {}), installed.weighers | (weighers or {}))


def host(name, inventory=None, **fields):
    inventory = inventory or values.inventory()
    plain = {"id": next(_ids), "uuid": name, "agent": "agent", "capacity": inventory.capacity}
    return Host(name=name, inventory=inventory, **(plain | fields))


def demand(size=None, count=1, min_count=None, zone=None, group=None, retry=None):
    shape = Shape((size or values.flavor()).amounts, zone)
    return Demand(shape, count, min_count or count, group, retry)


def planner(hosts, options=DEFAULTS, rule_set=None):
    fleet = Fleet(hosts, DEFAULT_ZONE)
    subset_size = options.filter_scheduler.host_subset_size
    return Planner(fleet, rule_set or rules(options), Random(0), subset_size)


def plan(a_planner, a_demand, members=None):
    return a_planner.plan(a_demand, Counter() if members is None else members)


def placer(ledger, options=DEFAULTS, rule_set=None, timer=lambda: 0.0):
    """By default its time stands still, so that a busy machine cuts no batch short."""
    return Placer(options, ledger, rule_set or rules(options), Random(0), timer)
