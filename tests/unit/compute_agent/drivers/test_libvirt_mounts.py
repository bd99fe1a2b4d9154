"""Shared disks are safe from a missing mount, and from a host wrongly taken for dead."""

import pytest

from compute_agent.drivers import DriverError
from hostler.model.errors import ConfigError
from hostler.model.moves import MoveKind
from tests.unit.compute_agent.drivers.conftest import DriverHost
from tests.unit.compute_agent.drivers.moving import Pair

pytestmark = pytest.mark.xdist_group("libvirt")


@pytest.fixture
def mount(tmp_path):
    (tmp_path / "shared").mkdir()
    return tmp_path / "shared"


@pytest.fixture
def sharing(tmp_path, libvirtd, mount):
    options = {"connection_uri": libvirtd.uri, "virt_type": "qemu", "shared_storage_path": mount}
    (tmp_path / "state").mkdir()
    return DriverHost(tmp_path / "state", "libvirt", libvirt=options)


def test_a_missing_mount_stops_the_agent_until_it_is_back(sharing, mount, tmp_path):
    pool = sharing.driver.inventory().storage
    mount.rename(tmp_path / "away")
    mount.mkdir()
    for _ in range(2):
        with pytest.raises(ConfigError, match=r"shared is not the storage .* mount"):
            sharing.restarted()
    mount.rename(tmp_path / "under the mount")
    (tmp_path / "away").rename(mount)
    assert sharing.restarted().inventory().storage == pool


def test_the_option_cannot_be_dropped_under_a_guest(sharing):
    sharing.driver.rebuild(sharing.id, 1, sharing.spec(), False)
    with pytest.raises(ConfigError, match="guests is not the storage"):
        sharing.restarted(libvirt={"shared_storage_path": None})
    sharing.driver.destroy(sharing.id)
    assert sharing.restarted(libvirt={"shared_storage_path": None}).inventory().storage is None


def test_nor_set_unless_the_operator_vouches_for_it(real, mount):
    real.driver.rebuild(real.id, 1, real.spec(), False)
    with pytest.raises(ConfigError, match=r"remove .*storage\.json"):
        real.restarted(libvirt={"shared_storage_path": mount})
    (real.folder / "storage.json").unlink()
    assert real.restarted(libvirt={"shared_storage_path": mount}).inventory().storage


def test_no_second_guest_starts_on_disks_that_are_in_use(tmp_path, libvirtd, second_libvirtd):
    pair = Pair(tmp_path, (libvirtd, second_libvirtd), shared=True)
    pair.boot()
    pair.prepare(MoveKind.EVACUATION)
    try:
        with pytest.raises(DriverError, match="lock"):
            pair.arrive()
        pair.b.driver.discard(pair.id)
        pair.a.assert_never_interrupted()
    finally:
        second_libvirtd.clear()
