"""What the agent relies on, of every driver."""

import uuid

import pytest

from compute_agent.drivers import DriverError
from hostler.model.topology import CellFit, Fit

pytestmark = pytest.mark.xdist_group("libvirt")


@pytest.fixture(params=["simulated", "real"])
def node(request):
    return request.getfixturevalue(request.param)


def test_a_guests_life_with_every_step_repeated_and_a_new_agent_for_each(node):
    spec, other = node.spec(), str(uuid.uuid4())
    inventory = node.driver.inventory()
    assert inventory.vcpus and inventory.memory_mb and inventory.disk_gb
    node.driver.spawn(other, 7, spec)
    assert node.state() is None
    for method, arguments, state in [
        ("spawn", (1, spec), ("running", 1)),
        ("stop", (2,), ("off", 2)),
        ("rebuild", (3, spec, False), ("off", 3)),
        ("start", (4,), ("running", 4)),
        ("reboot", (5, False), ("running", 5)),
        ("reboot", (6, True), ("running", 6)),
        ("suspend", (7,), ("suspended", 7)),
        ("wake", (8,), ("running", 8)),
        ("spawn", (9, spec), ("running", 9)),
        ("suspend", (10,), ("suspended", 10)),
        ("destroy", (), None),
        ("rebuild", (12, spec, False), ("off", 12)),
        ("suspend", (13,), ("off", 13)),
        ("wake", (14,), ("off", 14)),
        ("destroy", (), None),
    ]:
        for _ in range(2):
            getattr(node.driver, method)(node.id, *arguments)
            assert node.state() == state, method
        node.driver.close()
        node.driver = node.restarted()
    assert {key: (g.power, g.generation) for key, g in node.driver.guests().items()} == {
        other: ("running", 7)
    }
    assert node.driver.inventory() == inventory
    assert len(node.driver.console_log(other, 3)) <= 3


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        *((method, (1,)) for method in ("start", "stop", "pause", "unpause", "suspend", "wake")),
        ("reboot", (1, False)),
        ("console_log", (10,)),
    ],
)
def test_a_missing_guest_is_an_error_and_is_not_made(node, method, arguments):
    with pytest.raises(DriverError, match="There is no guest"):
        getattr(node.driver, method)(node.id, *arguments)
    assert node.driver.guests() == {}


def test_a_paused_guest_stays_paused_until_it_is_told_otherwise(node):
    spec = node.spec()
    for generation, (method, arguments, power) in enumerate(
        [
            ("spawn", (spec,), "running"),
            ("pause", (), "paused"),
            ("unpause", (), "running"),
            ("pause", (), "paused"),
            *[("suspend", (), "suspended"), ("wake", (), "paused")] * 2,
            ("unpause", (), "running"),
            ("suspend", (), "suspended"),
            ("wake", (), "running"),
            ("pause", (), "paused"),
            ("reboot", (True,), "running"),
            ("pause", (), "paused"),
            ("stop", (), "off"),
            ("start", (), "running"),
            ("pause", (), "paused"),
        ],
        start=1,
    ):
        for _ in range(2):
            getattr(node.driver, method)(node.id, generation, *arguments)
            assert node.state() == (power, generation), method
    node.driver.close()
    node.driver = node.restarted()
    assert node.state() == ("paused", generation)
    node.driver.destroy(node.id)
    assert node.state() is None


@pytest.mark.parametrize("earlier", ["stop", "suspend"])
def test_a_guest_that_is_not_in_memory_is_neither_paused_nor_unpaused(node, earlier):
    node.driver.spawn(node.id, 1, node.spec())
    getattr(node.driver, earlier)(node.id, 2)
    before = node.state()
    for change in (node.driver.pause, node.driver.unpause):
        with pytest.raises(DriverError, match="not running"):
            change(node.id, 3)
        assert node.state() == before


def test_a_pin_to_a_missing_cpu_fails_and_can_be_cleared_away(node):
    fit = Fit(cells=(CellFit(0, (0,), 32, pins=((0, 1000),)),), page_kib=4)
    with pytest.raises(DriverError):
        node.driver.spawn(node.id, 1, node.spec(fit=fit))
    assert node.state() in (None, ("off", 0))
    node.driver.destroy(node.id)
    assert node.driver.guests() == {}
    assert not list(node.folder.rglob(f"*{node.id}*"))


def test_papers_stay_with_the_guest_and_go_with_it(node):
    first, second = b'<&\x00"\xff', b"rebuilt"
    node.driver.spawn(node.id, 1, node.spec(papers=first))
    node.driver.stop(node.id, 2)
    assert node.driver.papers(node.id).server == first
    node.driver.rebuild(node.id, 3, node.spec(papers=second), False)
    assert node.driver.papers(node.id).server == second
    node.driver.destroy(node.id)
    assert node.driver.papers(node.id).server is None


def test_a_path_is_no_server_id(node):
    (node.folder / "precious").mkdir()
    with pytest.raises(DriverError, match="not a server ID"):
        node.driver.spawn("../precious", 1, node.spec())
    with pytest.raises(DriverError, match="not a server ID"):
        node.driver.destroy("../precious")
    assert (node.folder / "precious").is_dir()
