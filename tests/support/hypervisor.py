"""A simulated host's hypervisor, as seen and handled behind its agent's back."""

import fcntl
import uuid
from pathlib import Path

from compute_agent.drivers import Guest
from compute_agent.drivers.guest_folder import (
    BOOT_ID,
    FAIL,
    FAIL_ONCE,
    HELD,
    HOLD,
    SHUTTING_DOWN,
    GuestFolder,
)
from hostler.model.guests import Power


class Hypervisor:
    """Works from any process, whether or not the agent runs."""

    def __init__(self, hypervisor_path, host):
        self.host = host
        self._folder = GuestFolder(str(hypervisor_path), host)
        self._controls = Path(self._folder.controls)

    def guests(self):
        """The power of each guest, by server ID."""
        return {server_id: guest.power for server_id, guest in self._folder.read_all().items()}

    def fits(self):
        """The `Fit` of each guest that was given one, by server ID."""
        return self._folder.read_fits()

    def plant(self, server_id, fit=None):
        if fit:
            self._folder.write_fit(server_id, fit)
        self._folder.write(server_id, Guest(Power.RUNNING))

    def remove(self, server_id):
        self._existing(server_id)
        self._folder.remove(server_id)

    def move(self, server_id, destination):
        """Move a guest to another `Hypervisor`."""
        if fit := self.fits().get(server_id):
            destination._folder.write_fit(server_id, fit)
        if papers := self._folder.read_papers(server_id):
            destination._folder.write_papers(server_id, papers)
        destination._folder.write(server_id, self._existing(server_id))
        self._folder.remove(server_id)

    def set_power(self, server_id, power):
        self._folder.write(server_id, Guest(Power(power), self._existing(server_id).generation))

    def shut_down(self):
        """The host's own shutdown powers its guests off. Saved memory is on disk."""
        self._set(SHUTTING_DOWN)
        for server_id, power in self.guests().items():
            if power is not Power.SUSPENDED:
                self.set_power(server_id, "off")

    def reboot(self):
        self.shut_down()
        (self._controls / BOOT_ID).write_text(uuid.uuid4().hex)
        (self._controls / SHUTTING_DOWN).unlink()

    def hold_builds(self):
        """Builds stop just short of making their guest."""
        self._set(HOLD)

    def held(self):
        """The IDs of the servers whose builds a live agent is holding, sorted."""
        markers = self._controls.glob(HELD + "*")
        return sorted(path.name.removeprefix(HELD) for path in markers if _is_locked(path))

    def release_builds(self):
        (self._controls / HOLD).unlink(missing_ok=True)

    def fail_builds(self, times=None):
        """Fail the next `times` builds, or all until `mend`. Held ones count."""
        if times is None:
            self._set(FAIL)
        for _ in range(times or 0):
            self._set(FAIL_ONCE + uuid.uuid4().hex)

    def mend(self):
        for path in self._controls.glob(FAIL + "*"):
            path.unlink(missing_ok=True)

    def _set(self, control):
        self._controls.mkdir(parents=True, exist_ok=True)
        (self._controls / control).touch()

    def _existing(self, server_id):
        guest = self._folder.read(server_id)
        assert guest is not None, f"{self.host} has no guest {server_id}"
        return guest


def _is_locked(path):
    try:
        with path.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
