"""What a driver from outside the project can rely on."""

import inspect
import typing

import msgspec
import pytest

from compute_agent import drivers
from compute_agent.drivers.simulated import SimulatedDriver
from tests.unit.compute_agent.drivers.minimal_driver import MinimalDriver
from tests.unit.compute_agent.node import SPEC


def classes_in(annotation, within=()):
    if annotation in within:  # a fit may hold another
        return
    if isinstance(annotation, type) and annotation.__module__.startswith(("hostler", "compute_")):
        yield annotation
        if issubclass(annotation, msgspec.Struct):
            for field in msgspec.structs.fields(annotation):
                yield from classes_in(field.type, (*within, annotation))
    for argument in annotation if isinstance(annotation, list) else typing.get_args(annotation):
        yield from classes_in(argument, within)


def test_every_value_in_a_drivers_signatures_is_exported():
    methods = inspect.getmembers(drivers.Driver, inspect.isfunction)
    hints = [hint for _, method in methods for hint in typing.get_type_hints(method).values()]
    used = set(classes_in(hints))
    assert {drivers.GuestSpec, drivers.CellFit, drivers.MoveKind} <= used
    assert used <= {getattr(drivers, name) for name in drivers.__all__}


def test_a_driver_from_the_docs_of_0_1_0_runs_a_server(make_cloud, monkeypatch, tmp_path):
    def hosts(conf):
        conf.set_override("state_path", str(tmp_path))
        return MinimalDriver.hosts(conf)

    monkeypatch.setattr(SimulatedDriver, "hosts", hosts)
    monkeypatch.setattr(MinimalDriver, "shutting_down", lambda _: False)  # it would ask systemd
    cloud = make_cloud(hosts={"a": "8c/16G"}, DEFAULT={"default_availability_zone": "zone"})
    [driver] = MinimalDriver.hosts(cloud.conf).values()
    server = cloud.member.boot()
    assert (server.status, driver.guest(server.id).power) == ("ACTIVE", "running")
    for action, arguments, status in [
        ("os-stop", None, "SHUTOFF"),
        ("reboot", {"type": "HARD"}, "ACTIVE"),
        ("pause", None, "ACTIVE"),
    ]:
        cloud.member.compute("POST", f"/servers/{server.id}/action", {action: arguments})
        assert cloud.settled(server.id).status == status
    assert "does not pause guests" in cloud.plane.log("compute-agent")
    cloud.member.snapshot(server.id)
    assert (cloud.settled(server.id).status, cloud.member.images()) == ("ACTIVE", {})
    assert "does not take snapshots" in cloud.plane.log("compute-agent")
    cloud.member.remove(server.id)
    assert driver.guests() == {}


def test_a_driver_that_cannot_pause_says_so_and_leaves_the_guest(tmp_path):
    driver = MinimalDriver(tmp_path)
    driver.spawn("a", 1, SPEC)
    for change in (driver.pause, driver.unpause):
        with pytest.raises(drivers.DriverError, match="does not pause guests"):
            change("a", 2)
    assert driver.guest("a") == drivers.Guest(drivers.Power.RUNNING, 1)
