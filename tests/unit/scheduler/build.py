"""Builds the scheduler's objects, so that only this module knows their signatures."""

import itertools
from collections import Counter
from random import Random

from msgspec.structs import replace

from hostler.conf import defaults
from hostler.model.hosts import Host
from hostler.model.servers import Spec
from hostler.model.specs import needs_of
from scheduler.fleet import Fleet
from scheduler.placement.placer import Placer
from scheduler.placement.planner import Planner, Settings
from scheduler.placement.request_specs import RequestSpec
from scheduler.placement.scoring import RuleSet, load_rules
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


def spec(size=None, zone=None, image=values.IMAGE, **fields):
    size = size or values.flavor()
    fields = {"needs": needs_of(size, image)} | fields
    return Spec(flavor=size, image=image, availability_zone=zone, **fields)


def req_spec(size=None, count=1, min_count=None, zone=None, **fields):
    """`fields` are those of a RequestSpec or of its Spec."""
    of_spec = {
        key: fields.pop(key) for key in ("image", "needs", "hints", "networks") if key in fields
    }
    wanted = spec(size, zone, **of_spec)
    return RequestSpec(spec=wanted, count=count, min_count=min_count or count, **fields)


def planner(hosts, options=DEFAULTS, rule_set=None):
    fleet = Fleet(hosts, DEFAULT_ZONE)
    settings = Settings(host_subset_size=options.filter_scheduler.host_subset_size)
    return Planner(fleet, rule_set or rules(options), Random(0), settings)


def plan(a_planner, a_req_spec, members=None):
    members = Counter() if members is None else members
    decision = a_planner.decide(replace(a_req_spec, members=members))
    if a_req_spec.group:
        members.update(decision.hosts)
    return decision


def placer(ledger, options=DEFAULTS, rule_set=None, timer=lambda: 0.0):
    """By default its time stands still, so that a busy machine cuts no batch short."""
    return Placer(options, ledger, rule_set or rules(options), Random(0), timer)
