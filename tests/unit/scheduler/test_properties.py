"""No false refusal, and weights see every claim: the planner against a plain scalar one."""

from collections import Counter, defaultdict
from random import Random

import pytest

from scheduler import fleet, scoring
from scheduler.refusals import LONGEST_MESSAGE
from tests.unit.scheduler import build, chance, scalar

STEPS = 30
OPTIONS = {
    "spread": {},
    "pack": {f"{name}_weight_multiplier": -1.0 for name in ("ram", "cpu", "disk")},
    "mixed": {
        "ram_weight_multiplier": -2.5,
        "cpu_weight_multiplier": 0.0,
        "disk_weight_multiplier": 3.0,
        "build_failure_weight_multiplier": -0.25,
        "soft_affinity_weight_multiplier": 0.5,
        "soft_anti_affinity_weight_multiplier": 0.25,
    },
    "subset": {"host_subset_size": 3},
}


def compare(seed, conf, rules):
    """Run one random history through both planners. Yields each demand with its decision."""
    rng = Random(seed)
    # Scores are patched, rather than made anew, only while few of a fleet's hosts have changed.
    hosts = [chance.host(rng, f"node-{n}") for n in range(rng.choice([0, 1, 3, 6, 24, 24]))]
    real, plain = build.planner(hosts, conf, rules), scalar.ScalarPlanner(hosts, conf)
    shapes, groups = [chance.shape(rng) for _ in range(3)], chance.groups(rng)
    real_members, plain_members = defaultdict(Counter), defaultdict(Counter)
    for step in range(STEPS):
        change_hosts(rng, real, plain)
        group = rng.choice([None, None, *groups])
        if group and rng.random() < 0.25:  # members from elsewhere, which may split a group
            strays = rng.choices([*plain.hosts, "departed"], k=2)
            real_members[group].update(strays)
            plain_members[group].update(strays)
        demand = chance.demand(rng, shapes, group, plain.hosts)
        where = f"seed {seed}, step {step}: {demand}"

        room = plain.room(demand, plain_members[group])
        decision = build.plan(real, demand, real_members[group])
        assert len(decision.hosts) == (room if room >= demand.min_count else 0), where

        expected, removed = plain.plan(demand, plain_members[group], decision.hosts)
        assert decision.hosts == expected, where
        assert real_members == plain_members, where
        assert (decision.refusal and decision.refusal.removed) == removed, where
        if decision.refusal:
            assert len(decision.refusal.message) <= LONGEST_MESSAGE, where
            assert "node-" not in decision.refusal.message, where
        yield demand, decision


def change_hosts(rng, real, plain):
    changed = []
    if plain.hosts and rng.random() < 0.5:
        changed.append(chance.changed(rng, rng.choice(list(plain.hosts.values()))))
    if rng.random() < 0.08:
        changed.append(chance.host(rng, f"node-{len(plain.hosts)}"))
    real.fleet.update(changed)
    plain.hosts |= {host.name: host for host in changed}


@pytest.mark.parametrize("name", OPTIONS)
def test_the_planner_agrees_with_the_scalar_one(name):
    conf = build.conf(**OPTIONS[name])
    rules = build.rules(conf)
    history = [one for seed in range(25) for one in compare(f"{name}-{seed}", conf, rules)]

    # Histories that never reach a rule, or an outcome, would prove nothing about it.
    refusals = [decision.refusal for _, decision in history if decision.refusal]
    assert {rule for refusal in refusals for rule in refusal.removed} == set(scalar.FILTERS)
    outcomes = {(bool(decision.hosts), bool(decision.refusal)) for _, decision in history}
    assert outcomes == {(True, False), (True, True), (False, True)}


def test_they_agree_when_old_changes_and_shapes_are_forgotten(monkeypatch):
    monkeypatch.setattr(fleet, "_LONGEST_JOURNAL", 4)
    monkeypatch.setattr(scoring, "_MOST_SHAPES", 2)
    for seed in range(15):
        assert len(list(compare(seed, build.DEFAULTS, build.rules()))) == STEPS


def test_the_scalar_planner_has_every_installed_rule():
    installed = build.rules()
    assert list(scalar.FILTERS) == list(installed.filters)
    assert set(scalar.WEIGHERS) == set(installed.weighers)
