"""What the rules say and read. test_properties holds whom they pass to reference rules."""

from collections import Counter

import pytest
from msgspec.structs import replace

from hostler.ledger import claims
from hostler.model.allocations import Amounts
from hostler.model.decisions import DryRunRequest, Outlook, Reason
from hostler.model.hosts import CpuInfo
from hostler.model.needs import Hints, Needs
from hostler.model.plans import Goal, PlanRequest
from hostler.model.server_groups import GroupPolicy, Scope
from hostler.model.specs.conditions import HOST_ATTRIBUTES
from scheduler.filters.base import AllocatingFilter
from tests.support import values
from tests.unit.scheduler import build
from tests.unit.scheduler.plans.steps import put_server
from tests.unit.scheduler.steps import add_hosts, boot_servers

DEBIAN = replace(values.IMAGE, properties={"os_distro": "debian"})
CARDS = ("CUSTOM_CARD_A", "CUSTOM_CARD_B")


def needing(**needs):
    return {"needs": Needs(**needs)}


@pytest.mark.parametrize(
    ("labels", "asked", "code", "words"),
    [
        ({}, {"hints": Hints(host="absent")}, "other-host", "the host that was requested"),
        ({}, needing(labels=(("ssd", "true"),)), "label-missing", "no aggregate that has it"),
        ({"ssd": ("secret",)}, needing(labels=(("ssd", "true"),)), "label-differs", "key ssd"),
        ({}, needing(traits=("CUSTOM_FAST",)), "trait-missing", "the trait CUSTOM_FAST"),
        ({}, needing(forbidden_traits=("CUSTOM_SLOW",)), "trait-forbidden", "trait CUSTOM_SLOW"),
        ({}, needing(resources=(("CUSTOM_A", 3),)), "resource-too-small", "declares 2"),
        ({}, needing(resources=(("CUSTOM_A", 2),)) | {"count": 2}, "resource-full", "has 0 free"),
        ({}, needing(capabilities=(("cpu_info:x", "1"),)), "capability-missing", "cpu_info:x"),
        ({}, needing(capabilities=(("host", "other"),)), "capability-differs", "different value"),
        ({}, needing(architecture="arm64"), "other-architecture", "architecture arm64"),
        ({}, needing(hypervisor_version=">=7"), "other-hypervisor-version", "version >=7"),
        ({"filter_tenant_id": ("secret",)}, {}, "other-project", "open to its project"),
        ({"instance_type": ("secret",)}, {}, "other-flavor", "kept for other flavors"),
        ({"os_distro": ("secret",)}, {"image": DEBIAN}, "other-image-property", "os_distro"),
        ({"trait:CUSTOM_GPU": ("required",)}, {}, "trait-not-asked-for", "CUSTOM_GPU"),
        ({"max_instances_per_host": ("1",)}, {"count": 2}, "instance-limit", "limit of servers"),
        ({"max_io_ops_per_host": ("0",)}, {}, "io-ops-limit", "allows none"),
    ],
)
def test_a_refusal_names_the_need_and_nothing_private(labels, asked, code, words):
    inventory = values.inventory(traits=("CUSTOM_SLOW",), resources=(("CUSTOM_A", 2),))
    planner = build.planner([build.host("secret-host", inventory, labels=labels)])
    refusal = build.plan(planner, build.req_spec(**asked)).refusal
    assert refusal.cause.code == code
    assert words in refusal.message
    assert "secret" not in refusal.message


def test_every_attribute_that_a_flavor_may_name_is_read():
    attributes = {
        **dict.fromkeys(("host", "hypervisor_hostname", "nodename"), "node"),
        "host_ip": "127.0.0.1",
        "cpu_info:arch": "x86_64",
        "cpu_info:model": "EPYC",
        "hypervisor_type": "simulated",
        "hypervisor_version": "1",
        "vcpus_total": "8",
        "total_usable_ram_mb": "16384",
        "total_usable_disk_gb": "1000",
        "cpu_allocation_ratio": "== 1",
        "ram_allocation_ratio": "1.0",
        "disk_allocation_ratio": "== 3",
        "vcpus_used": "2",
        "free_ram_mb": "16000",
        "free_disk_mb": "1023000",
        "disk_mb_used": "1000",
        "num_instances": "5",
        "failed_builds": "7",
    }
    host = build.host(
        "node",
        values.inventory(cpu_info=CpuInfo(model="EPYC")),
        labels={"disk_allocation_ratio": ("3",)},
        used=Amounts(2000, 384, 1000),
        claims=5,
        failed_builds=7,
    )
    req_spec = build.req_spec(**needing(capabilities=tuple(attributes.items())))
    assert build.plan(build.planner([host]), req_spec).refusal is None
    assert {path.partition(":")[0] for path in attributes} == HOST_ATTRIBUTES


def test_hosts_with_no_rack_are_not_one_rack():
    planner = build.planner([build.host("big", values.inventory(vcpus=64)), build.host("small")])
    req_spec = build.req_spec(
        count=2, group=values.group(GroupPolicy.SOFT_ANTI_AFFINITY, scope=Scope.RACK)
    )
    assert build.plan(planner, req_spec, Counter()).hosts == ("big", "small")


def test_an_aggregate_turns_on_a_weigher_that_is_off_by_default():
    packing = build.host("packing", claims=2, labels={"num_instances_weight_multiplier": ("3",)})
    placed = build.plan(build.planner([build.host("plain"), packing]), build.req_spec()).placed[0]
    assert (placed.host, placed.ranking[0].scores["num_instances"]) == ("packing", 6)


def test_the_rules_that_nothing_uses_are_not_run():
    scorer = (planner := build.planner([build.host("node")])).scorer
    run = scorer.filters(planner.request(build.req_spec(image=DEBIAN)))
    assert set(run) == {"down", "disabled", "cpu", "memory", "disk"}
    assert not scorer.reads_builds
    assert not scorer.reads_residents


def test_image_properties_follow_the_claims_of_every_scheduler(cloud):
    add_hosts(cloud, "node")
    options = build.conf(image_props_weight_multiplier=1.0)
    one, other = build.placer(cloud.ledger, options), build.placer(cloud.ledger, options)
    spec = build.spec(image=DEBIAN)

    def counted(placer):
        with placer.fleet_cache.trial() as planner:
            return planner.fleet.everyone.residents_with("os_distro", "debian").tolist()

    first, _ = boot_servers(cloud, one, 2, spec=spec)
    boot_servers(cloud, one)
    assert counted(one) == counted(other) == [2]
    boot_servers(cloud, other, spec=spec)
    assert counted(one) == counted(other) == [3]
    cloud.ledger.write(lambda tx: claims.release(tx, [(first.id, "node")]))
    assert counted(one) == counted(other) == [2]


def test_builds_of_another_scheduler_count_against_the_limit(cloud):
    add_hosts(cloud, "node")
    options = build.conf(max_io_ops_per_host=1)
    servers = [boot_servers(cloud, build.placer(cloud.ledger, options))[0] for _ in range(2)]
    assert [server.host for server in servers] == ["node", None]
    assert "limit of builds under way" in servers[1].fault.message


class CardFilter(AllocatingFilter):
    """A kind of thing that the planner does not know: any one of a host's cards."""

    def passes(self, hosts, request):
        return self.room(hosts, request) > 0

    def room(self, hosts, request):
        return sum(hosts.custom(card)[0] for card in CARDS)

    def reasons(self, host, request):
        return [Reason("no-card", 1, 0, Outlook.NOT_NOW, "a card", "has none free")]

    def allocate(self, host, request, so_far, planned):
        free = (card for card in CARDS if card not in planned.held.resources)
        return next((replace(so_far, resources=((card, 1),)) for card in free), None)


def test_a_rebalance_tells_an_allocating_filter_whose_server_it_is(cloud):
    projects = set()

    class NotingFilter(CardFilter):
        def allocate(self, host, request, so_far, planned):
            projects.add(request.project_id)
            return super().allocate(host, request, so_far, planned)

    add_hosts(cloud, "a", "b", resources=tuple((card, 1) for card in CARDS))
    servers = [put_server(cloud, "a") for _ in range(2)]
    placer = build.placer(cloud.ledger, rule_set=build.rules(filters={"cards": NotingFilter(None)}))
    assert placer.plan_service().propose(PlanRequest(goal=Goal.SPREAD, budget=1)).moves
    assert projects == {servers[0].project_id}


def test_what_a_filter_allocates_is_counted_stored_and_not_given_twice(cloud):
    add_hosts(cloud, "node", resources=tuple((card, 1) for card in CARDS))
    placer = build.placer(cloud.ledger, rule_set=build.rules(filters={"cards": CardFilter(None)}))
    asked = DryRunRequest(spec=build.spec(), project_id="project", count=1)
    assert placer.dry_run(asked).room == 2
    ids = [server.id for server in boot_servers(cloud, placer, 2)]
    with cloud.ledger.read() as db:
        held = sorted(claim.resources for claim in claims.of_servers(db, ids))
    assert held == [((card, 1),) for card in CARDS]
    assert "It needs a card" in boot_servers(cloud, placer)[0].fault.message
