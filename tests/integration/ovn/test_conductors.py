"""Real conductors, with green threads and TLS, that are frozen and killed."""

from contextlib import closing

import pytest

from hostler.ledger.networking import ovn
from tests.integration.ovn.northbound import open_ports, port_names
from tests.support.ovn.rows import Rows
from tests.support.processes.control_plane import ControlPlane, Setup
from tests.support.sizes import fleet_sections
from tests.support.waiting import until


@pytest.mark.slow
def test_another_conductor_finishes_what_a_killed_one_began(secure, tmp_path):
    central, options = secure
    options = tuple(("ovn", *each) for each in options.items())
    setup = Setup("sqlite-redis", options, schedulers=1, conductors=2, agents=1)
    with closing(ControlPlane(tmp_path, setup, fleet_sections("z", {"a": "8c/16G"}))) as plane:

        def status():
            with plane.ledger.read() as db:
                return ovn.status(db)

        rows, writer = Rows(plane.ledger), until(lambda: status().writer, "a writer")
        subnet, group = rows.subnet(), rows.group()
        (name,) = (each for each in plane.pids("conductor") if "writes to OVN" in plane.log(each))
        ports = {port.id for port in rows.ports(subnet, range(10, 3010), [group])}
        until(lambda: port_names(central) & ports, "the first ports")
        plane.halt(name)
        assert port_names(central) & ports < ports
        assert open_ports(central) == []

        until(lambda: port_names(central) >= ports, "the other ports")
        assert open_ports(central) == []
        assert status().writer != writer
        assert "Traceback" not in plane.log("")
