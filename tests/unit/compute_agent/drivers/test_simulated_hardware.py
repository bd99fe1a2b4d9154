import pytest
from msgspec.structs import replace

from compute_agent.drivers import DriverError
from compute_agent.drivers.simulated import SimulatedDriver
from hostler.conf.fleet import SimulatedHost
from tests.support.hypervisor import Hypervisor
from tests.support.samples.pinned import INVENTORY, fit
from tests.unit.compute_agent.node import HOST, SPEC


def started(folder):
    return SimulatedDriver(str(folder), SimulatedHost(HOST, INVENTORY, 0))


def spawn(folder, server_id, placed):
    started(folder).spawn(server_id, 1, replace(SPEC, fit=placed))


def test_a_guest_keeps_its_fit_until_it_is_destroyed(tmp_path):
    hypervisor = Hypervisor(tmp_path, HOST)
    spawn(tmp_path, "a", fit())
    spawn(tmp_path, "a", fit())
    spawn(tmp_path, "b", fit(3, 11, 10))
    spawn(tmp_path, "plain", None)
    started(tmp_path).stop("a", 2)
    assert hypervisor.fits() == {"a": fit(), "b": fit(3, 11, 10)}
    started(tmp_path).destroy("a")
    (tmp_path / HOST / "b").unlink()
    spawn(tmp_path, "c", fit(1, 3, memory_mb=2048))
    assert set(hypervisor.fits()) == {"c"}


@pytest.mark.parametrize(
    ("placed", "message"),
    [
        (fit(3, 16, 10), "no online CPU 16"),
        (fit(3, 11, 10, host_cell=2), "no cell 2"),
        (fit(3, 9, 10), "Guest a already has CPU 9"),
        (fit(3, 2, 10), "Guest a already has CPU 2"),
        (fit(3, 11, 10, memory_mb=1026), "512 free pages of 2 MiB, and the guest needs 513"),
        (replace(fit(3, 11, 10), page_kib=1048576), "0 free pages of 1 GiB"),
    ],
)
def test_a_build_fails_without_its_cpus_or_pages(tmp_path, placed, message):
    spawn(tmp_path, "a", fit())
    with pytest.raises(DriverError, match=message):
        spawn(tmp_path, "b", placed)
    assert set(started(tmp_path).guests()) == {"a"}
