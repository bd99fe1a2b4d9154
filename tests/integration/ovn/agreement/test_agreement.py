"""`HOSTLER_TEST_REACH_SEEDS=N` tries N clouds. With `-s`, each prints how its probes ended."""

import os
from collections import Counter
from random import Random

import pytest

from conductor.networking.reach import filters, gateways, routes
from conductor.ovn.mapping import routers, security_groups
from hostler.cli.client import Refused
from hostler.ledger.networking import ovn
from tests.integration.ovn.agreement.drawing import Drawing
from tests.integration.ovn.agreement.tracing import OUTSIDE, Tracer
from tests.support.ovn import PHYSNET
from tests.support.projects import Project

SEEDS = range(1, 1 + int(os.environ.get("HOSTLER_TEST_REACH_SEEDS", 3)))
PROBES = 40


class Disagreement(AssertionError):
    pass


@pytest.fixture
def compare(make_cloud, central):
    def run(seed, probes=PROBES, mixed=False):
        central.sbctl(
            *("chassis-add", "gateway", "geneve", "192.0.2.1", "--", "set", "chassis", "gateway"),
            "other_config:ovn-cms-options=enable-chassis-as-gw",
            f'other_config:ovn-bridge-mappings="{PHYSNET}:br-ex"',
        )
        # The clock is virtual, and northd is not, so it must never seem to be late.
        options = central.options | {"timeout": 600}
        cloud = make_cloud(hosts={"a": "64c/64G"}, ovn=options)
        project = Project(cloud.admin)
        other = Project(cloud.member) if mixed else None
        drawing = Drawing(project, Random(seed), other)
        drawn_at = cloud.now
        cloud.until(lambda: cloud.read(ovn.status).synced_for_all > drawn_at, "OVN to catch up")
        central.nbctl("--wait=sb", "sync")
        tracer, tally = Tracer(central, project, drawing.nics), Counter()
        for _ in range(probes):
            probe = drawing.probe()
            traced = tracer.connect(probe)
            for answer in _answers(probe, filter(None, (project, other))):
                tally[f"{answer['outcome']}/{answer['code']}"] += 1
                if mixed and answer["code"] == "hidden":
                    continue
                if _arrival(drawing, answer) != (traced and traced[:3]):
                    hops = "\n".join(hop["message"] for hop in answer["hops"])
                    raise Disagreement(f"{probe}\nreach:\n{hops}\nOVN: {traced}\n{tracer.output}")
        assert tally.total() >= probes
        return tally

    return run


def _answers(probe, projects):
    """Of each project that knows one of the ends."""
    for project in projects:
        try:
            yield project.reach(probe.source, probe.destination, probe.port, probe.protocol)
        except Refused as refusal:
            if refusal.status != 404:
                raise


def _arrival(drawing, answer):
    """Where the first packet arrives and with what addresses, if the connection is made."""
    if answer["outcome"] != "passes":
        return None
    last = [hop for hop in answer["hops"] if not hop["is_reply"]][-1]
    end = last["resource_id"] if last["resource_id"] in drawing.nics else OUTSIDE
    return end, last["source"], last["destination"]


@pytest.mark.parametrize("seed", SEEDS)
def test_reach_agrees_with_ovn_trace(compare, seed):
    print(f"\nseed {seed}:", dict(compare(seed)))


@pytest.mark.parametrize("seed", SEEDS)
def test_they_agree_with_two_projects_and_several_nics(compare, seed):
    print(f"\nseed {seed}:", dict(compare(seed, mixed=True)))


def _no_rows(*_):
    return ()


# Each has the seed of a cloud in which it matters.
FAULTS = {
    "reach ignores ports": (19, filters, "_covers_service", lambda *_: True),
    "reach ignores static routes": (3, routes, "_through", lambda link, *_: link),
    "reach ignores SNAT": (19, gateways.Gateways, "_hides", lambda *_: False),
    "the mapping ignores ports": (19, security_groups, "_of_protocol", _no_rows),
    "the mapping ignores static routes": (3, routers, "_routes", _no_rows),
    "the mapping ignores SNAT": (19, routers, "_border", _no_rows),
}


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_on_either_side_is_found(compare, monkeypatch, fault):
    seed, *patch = FAULTS[fault]
    monkeypatch.setattr(*patch)
    with pytest.raises(Disagreement):
        compare(seed, probes=200)
