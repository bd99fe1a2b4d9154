"""The libvirt driver: the order of each operation's steps."""

import logging
import threading
import time
from collections.abc import Mapping

from oslo_config.cfg import ConfigOpts

from compute_agent.drivers.base import Driver, DriverError, Guest
from compute_agent.drivers.libvirt.weights import weight_for
from compute_agent.images import ImageCache
from hostler.model.errors import ConfigError
from hostler.model.guest_specs import GuestSpec
from hostler.model.guests import Power
from hostler.model.hosts import Inventory
from hostler.model.recovery import Papers

try:
    from compute_agent.drivers.libvirt import abilities, console, domain_xml, domains
    from compute_agent.drivers.libvirt.connection import Connection
    from compute_agent.drivers.libvirt.disks import Disks, DiskStore
    from compute_agent.drivers.libvirt.survey import Survey
except ModuleNotFoundError as missing:
    if missing.name != "libvirt":
        raise
    raise ConfigError(
        "the libvirt driver needs libvirt-python; install Hostler with its libvirt extra"
    ) from None

LOG = logging.getLogger(__name__)

POLL_SECONDS = 0.1
PROBE_SECONDS = 60.0
# A guest that is still booting does not hear its power button.
PRESS_AGAIN_SECONDS = 5.0
TRANSIT_SECONDS = 600.0


class LibvirtDriver(Driver):
    def __init__(self, conf: ConfigOpts) -> None:
        self._options = conf.libvirt
        self._connection = Connection(self._options.connection_uri)
        self._call = self._connection.call
        self._probing, self._next_probe = threading.Lock(), 0.0
        self._warned_of_weights = False
        try:
            able = self._probe()
        except DriverError as error:
            raise ConfigError(
                f"cannot use {self._connection.uri}: {error}; check that libvirtd is running, "
                "that this user is in the group libvirt, and [libvirt] connection_uri"
            ) from None
        self._store = DiskStore(conf.state_path, ImageCache(conf))
        if able.qemu_user is not None:
            self._store.check_open_to(able.qemu_user)
        self._survey = Survey(conf, self._store.path)
        self._console = console.Reader(self._connection)
        self._shared_cpus = self.inventory().cpu_shared_set
        if able.virt_type != "kvm" and not self._options.virt_type:
            LOG.warning("QEMU cannot use /dev/kvm here, so guests are emulated, and slow")

    @classmethod
    def hosts(cls, conf: ConfigOpts) -> Mapping[str, Driver]:
        return {conf.host: cls(conf)}

    def inventory(self) -> Inventory:
        return self._call(self._survey.take, self._probe())

    def guests(self) -> Mapping[str, Guest]:
        # The agent asks at every report, which is often enough for this too.
        for log in self._store.console_logs():
            console.trim(log)
        return self._call(domains.guests)

    def guest(self, server_id: str) -> Guest | None:
        return self._call(domains.guest, server_id)

    def spawn(self, server_id: str, generation: int, spec: GuestSpec) -> None:
        mark = self._call(domains.mark, server_id)
        disks = self._store.find(server_id, mark.disks) if mark else None
        if not (mark and disks and mark.fit == spec.fit):
            self._define(server_id, spec, disks or self._store.make(server_id, generation, spec))
        self.start(server_id, generation)

    def rebuild(self, server_id: str, generation: int, spec: GuestSpec, running: bool) -> None:
        self._define(server_id, spec, self._store.make(server_id, generation, spec))
        if running:
            self.start(server_id, generation)
        else:
            self._call(domains.record, server_id, generation, True)

    def destroy(self, server_id: str) -> None:
        self._call(domains.remove, server_id)
        self._store.remove(server_id)

    def start(self, server_id: str, generation: int) -> None:
        mark = self._call(domains.mark, server_id)
        if mark and mark.fit and mark.fit.held_cpus and self._shared_cpus:
            self._call(domains.confine_unpinned, self._shared_cpus)
        self._call(domains.run, server_id, self._shared_cpus)
        self._weigh(server_id, mark.cpu_milli if mark else None)
        self._call(domains.record, server_id, generation, False)

    def stop(self, server_id: str, generation: int) -> None:
        self._power_off(server_id, self._options.shutdown_timeout)
        self._call(domains.record, server_id, generation, True)

    def reboot(self, server_id: str, generation: int, hard: bool) -> None:
        # A reboot inside QEMU would give no sign of whether the guest had heard.
        self._power_off(server_id, 0 if hard else self._options.shutdown_timeout)
        self.start(server_id, generation)

    def suspend(self, server_id: str, generation: int) -> None:
        self._await_transit(server_id)
        self._call(domains.save, server_id)
        self._call(domains.record, server_id, generation, True)

    def wake(self, server_id: str, generation: int) -> None:
        self._await_transit(server_id)
        self._call(domains.restore, server_id, self._shared_cpus)
        mark = self._call(domains.mark, server_id)
        self._weigh(server_id, mark.cpu_milli if mark else None)
        guest = self.guest(server_id)
        is_off = guest is not None and guest.power is Power.OFF
        self._call(domains.record, server_id, generation, is_off)

    def console_log(self, server_id: str, most_bytes: int) -> bytes:
        if (mark := self._call(domains.mark, server_id)) is None:
            raise DriverError(f"There is no guest {server_id}.")
        disks = self._store.find(server_id, mark.disks)
        return self._console.read(disks.console_log, most_bytes) if disks else b""

    def papers(self, server_id: str) -> Papers:
        mark = self._call(domains.mark, server_id)
        return Papers(mark.papers, mark.fit) if mark else Papers()

    def close(self) -> None:
        self._connection.close()

    def _probe(self) -> abilities.Abilities:
        """Page pools change, and QEMU is upgraded, under a running agent."""
        with self._probing:
            if time.monotonic() >= self._next_probe:
                self._abilities = self._call(abilities.probe, self._options)
                self._next_probe = time.monotonic() + PROBE_SECONDS
            return self._abilities

    def _define(self, server_id: str, spec: GuestSpec, disks: Disks) -> None:
        able, old = self._probe(), self._call(domains.mark, server_id)
        setting = domain_xml.Setting(
            virt_type=able.virt_type,
            machine=able.machine_for(spec, old.machine if old else None),
            shared_cpus=self._shared_cpus,
            networks=self._survey.networks,
            disks=disks,
        )
        definition = domain_xml.render(server_id, spec, setting, old.generation if old else 0)
        self._call(domains.define, server_id, definition)
        self._store.keep_only(disks)

    def _weigh(self, server_id: str, cpu_milli: int | None) -> None:
        if not cpu_milli:
            return
        try:
            self._call(domains.set_weight, server_id, weight_for(cpu_milli))
        except DriverError as error:
            level = logging.DEBUG if self._warned_of_weights else logging.WARNING
            self._warned_of_weights = True
            LOG.log(level, "Guest %s runs without its CPU weight: %s", server_id, error)

    def _await_transit(self, server_id: str) -> None:
        deadline = time.monotonic() + TRANSIT_SECONDS
        while self._call(domains.is_in_transit, server_id):
            if time.monotonic() >= deadline:
                raise DriverError(
                    f"Guest {server_id} is still being saved or started after "
                    f"{TRANSIT_SECONDS:g} s."
                )
            time.sleep(POLL_SECONDS)

    def _power_off(self, server_id: str, patience: float) -> None:
        next_press = time.monotonic()
        deadline = next_press + patience
        while patience and self._call(domains.is_running, server_id):
            if (now := time.monotonic()) >= deadline:
                LOG.warning("Guest %s did not shut down in %g s", server_id, patience)
                break
            if now >= next_press:
                self._call(domains.press_power_button, server_id)
                next_press = now + PRESS_AGAIN_SECONDS
            time.sleep(POLL_SECONDS)
        self._call(domains.cut_power, server_id)
