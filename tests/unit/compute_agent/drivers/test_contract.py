"""What the agent relies on, of every driver."""

import uuid

import pytest

from compute_agent.drivers import DriverError
from hostler.model.topology import CellFit, Fit

pytestmark = pytest.mark.xdist_group("libvirt")


@pytest.fixture(params=["simulated", "real"])
def bench(request):
    return request.getfixturevalue(request.param)


def test_a_guests_life_with_every_step_repeated_and_a_new_agent_for_each(bench):
    spec, other = bench.spec(), str(uuid.uuid4())
    inventory = bench.driver.inventory()
    assert inventory.vcpus and inventory.memory_mb and inventory.disk_gb
    bench.driver.spawn(other, 7, spec)
    assert bench.state() is None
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
            getattr(bench.driver, method)(bench.id, *arguments)
            assert bench.state() == state, method
        bench.driver.close()
        bench.driver = bench.restarted()
    assert {key: (g.power, g.generation) for key, g in bench.driver.guests().items()} == {
        other: ("running", 7)
    }
    assert bench.driver.inventory() == inventory
    assert len(bench.driver.console_log(other, 3)) <= 3


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        *((method, (1,)) for method in ("start", "stop", "pause", "unpause", "suspend", "wake")),
        ("reboot", (1, False)),
        ("console_log", (10,)),
    ],
)
def test_a_missing_guest_is_an_error_and_is_not_made(bench, method, arguments):
    with pytest.raises(DriverError, match="There is no guest"):
        getattr(bench.driver, method)(bench.id, *arguments)
    assert bench.driver.guests() == {}


def test_a_paused_guest_stays_paused_until_it_is_told_otherwise(bench):
    spec = bench.spec()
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
            getattr(bench.driver, method)(bench.id, generation, *arguments)
            assert bench.state() == (power, generation), method
    bench.driver.close()
    bench.driver = bench.restarted()
    assert bench.state() == ("paused", generation)
    bench.driver.destroy(bench.id)
    assert bench.state() is None


@pytest.mark.parametrize("earlier", ["stop", "suspend"])
def test_a_guest_that_is_not_in_memory_is_neither_paused_nor_unpaused(bench, earlier):
    bench.driver.spawn(bench.id, 1, bench.spec())
    getattr(bench.driver, earlier)(bench.id, 2)
    before = bench.state()
    for change in (bench.driver.pause, bench.driver.unpause):
        with pytest.raises(DriverError, match="not running"):
            change(bench.id, 3)
        assert bench.state() == before


def test_a_pin_to_a_missing_cpu_fails_and_can_be_cleared_away(bench):
    fit = Fit(cells=(CellFit(0, (0,), 32, pins=((0, 1000),)),), page_kib=4)
    with pytest.raises(DriverError):
        bench.driver.spawn(bench.id, 1, bench.spec(fit=fit))
    assert bench.state() in (None, ("off", 0))
    bench.driver.destroy(bench.id)
    assert bench.driver.guests() == {}
    assert not list(bench.folder.rglob(f"*{bench.id}*"))


def test_papers_stay_with_the_guest_and_go_with_it(bench):
    first, second = b'<&\x00"\xff', b"rebuilt"
    bench.driver.spawn(bench.id, 1, bench.spec(papers=first))
    bench.driver.stop(bench.id, 2)
    assert bench.driver.papers(bench.id).server == first
    bench.driver.rebuild(bench.id, 3, bench.spec(papers=second), False)
    assert bench.driver.papers(bench.id).server == second
    bench.driver.destroy(bench.id)
    assert bench.driver.papers(bench.id).server is None


def test_a_path_is_no_server_id(bench):
    (bench.folder / "precious").mkdir()
    with pytest.raises(DriverError, match="not a server ID"):
        bench.driver.spawn("../precious", 1, bench.spec())
    with pytest.raises(DriverError, match="not a server ID"):
        bench.driver.destroy("../precious")
    assert (bench.folder / "precious").is_dir()
