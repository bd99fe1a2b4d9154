"""What the packing weigher prefers. test_properties holds its values to a reference rule."""

from hostler.model.allocations import Amounts
from tests.support import values
from tests.unit.scheduler import build

OFF = {f"{name}_weight_multiplier": 0 for name in ("ram", "cpu", "disk")}
PACKING = build.conf(packing_weight_multiplier=1, **OFF)


def host(name, vcpus=0, gib=0, **fields):
    """It has 16 vCPUs and 64 GiB, and these are claimed."""
    used = Amounts(vcpus * 1000, gib * 1024, 0)
    return build.host(name, values.inventory(16, 65_536), used=used, **fields)


def choice(hosts, vcpus, gib, options=PACKING):
    req_spec = build.req_spec(values.flavor(vcpus, gib * 1024))
    return build.plan(build.planner(hosts, options), req_spec).placed[0].ranking[0]


def test_a_server_goes_where_it_uses_what_would_be_stranded():
    hosts = [host("empty"), host("memory to spare", 10, 16), host("cpu to spare", 4, 40)]
    assert choice(hosts, 2, 20).host == "memory to spare"
    assert choice(hosts, 5, 4).host == "cpu to spare"


def test_of_even_hosts_the_fullest_wins():
    assert choice([host("empty"), host("full", 12, 48), host("half", 8, 32)], 2, 8).host == "full"


def test_an_empty_host_is_opened_before_much_is_stranded():
    assert choice([host("lopsided", 8, 8), host("empty")], 8, 8).host == "empty"


def test_it_is_off_until_an_option_or_an_aggregate_turns_it_on():
    assert "packing" not in choice([host("plain")], 2, 8, build.DEFAULTS).scores
    labelled = host("labelled", labels={"packing_weight_multiplier": ("2",)})
    assert choice([labelled], 2, 8, build.DEFAULTS).scores["packing"] == 2 * -14 / 16
