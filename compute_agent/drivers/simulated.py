"""A hypervisor that is a folder, and so outlives its agent."""

import fcntl
import os
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from oslo_config.cfg import ConfigOpts

from compute_agent.drivers import guest_folder
from compute_agent.drivers.base import Driver, DriverError, Guest
from compute_agent.drivers.simulated_hardware import check_room
from hostler.conf.fleet import SimulatedHost, read_fleet
from hostler.model.errors import ConfigError
from hostler.model.guest_specs import GuestSpec
from hostler.model.guests import Power
from hostler.model.hosts import Inventory
from hostler.model.recovery import Papers

HOLD_POLL_SECONDS = 0.02

# Held from the look at what is free until the guest has it. Nothing under it waits.
_FITTING = threading.Lock()


class SimulatedDriver(Driver):
    def __init__(self, hypervisor_path: str, host: SimulatedHost) -> None:
        self._host = host
        self._folder = guest_folder.GuestFolder(hypervisor_path, host.name)

    @classmethod
    def hosts(cls, conf: ConfigOpts) -> Mapping[str, Driver]:
        options = conf.simulated
        if options.fleet is None:
            raise ConfigError("[simulated] fleet is required when compute_driver is simulated")
        in_cell = [host for host in read_fleet(options.fleet, conf) if host.cell == options.cell]
        if not in_cell:
            raise ConfigError(f"{options.fleet} has no host for [simulated] cell {options.cell}")
        share = in_cell[options.agent_index :: options.agent_count]
        if not share:
            raise ConfigError(
                f"{options.fleet} has no host for [simulated] agent_index {options.agent_index}"
            )
        path = options.hypervisor_path
        try:
            Path(path).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(
                f"cannot use {path}: {error.strerror}; check [simulated] hypervisor_path"
            ) from None
        return {host.name: cls(path, host) for host in share}

    def inventory(self) -> Inventory:
        return self._host.inventory

    def guests(self) -> Mapping[str, Guest]:
        return self._folder.read_all()

    def guest(self, server_id: str) -> Guest | None:
        return self._folder.read(server_id)

    def spawn(self, server_id: str, generation: int, spec: GuestSpec) -> None:
        self._make(server_id, Guest(Power.RUNNING, generation), spec)

    def rebuild(self, server_id: str, generation: int, spec: GuestSpec, running: bool) -> None:
        self._make(server_id, Guest(Power.RUNNING if running else Power.OFF, generation), spec)

    def boot_id(self) -> str:
        path = f"{self._folder.controls}/{guest_folder.BOOT_ID}"
        if not os.access(path, os.F_OK):
            return ""
        return Path(path).read_text(errors="replace").strip()[:64]

    def shutting_down(self) -> bool:
        return os.access(f"{self._folder.controls}/{guest_folder.SHUTTING_DOWN}", os.F_OK)

    def console_log(self, server_id: str, most_bytes: int) -> bytes:
        guest = self._existing(server_id)
        return (
            "This guest is simulated, and runs no operating system.\n"
            f"Server: {server_id}\nGeneration: {guest.generation}\nPower: {guest.power}\n"
        ).encode()[-most_bytes:]

    def papers(self, server_id: str) -> Papers:
        return Papers(self._folder.read_papers(server_id), self._folder.read_fit(server_id))

    def destroy(self, server_id: str) -> None:
        self._folder.remove(server_id)

    def start(self, server_id: str, generation: int) -> None:
        self._change(server_id, Guest(Power.RUNNING, generation))

    def stop(self, server_id: str, generation: int) -> None:
        self._change(server_id, Guest(Power.OFF, generation))

    def reboot(self, server_id: str, generation: int, hard: bool) -> None:
        self._change(server_id, Guest(Power.RUNNING, generation))

    def suspend(self, server_id: str, generation: int) -> None:
        has_ended = self._existing(server_id).power in (Power.OFF, Power.CRASHED)
        power = Power.OFF if has_ended else Power.SUSPENDED
        self._folder.write(server_id, Guest(power, generation))

    def wake(self, server_id: str, generation: int) -> None:
        power = self._existing(server_id).power
        woken = Power.RUNNING if power is Power.SUSPENDED else power
        self._folder.write(server_id, Guest(woken, generation))

    def _make(self, server_id: str, guest: Guest, spec: GuestSpec) -> None:
        if self._host.build_seconds:
            time.sleep(self._host.build_seconds)
        if os.access(self._folder.controls, os.F_OK):
            _wait_while_held(Path(self._folder.controls), server_id)
            _fail_if_told(Path(self._folder.controls))
        if spec.papers:
            self._folder.write_papers(server_id, spec.papers)
        if spec.fit is None:
            self._folder.write(server_id, guest)
            return
        with _FITTING:
            others = self._folder.read_fits()
            others.pop(server_id, None)
            check_room(self._host.inventory, spec.fit, others)
            self._folder.write_fit(server_id, spec.fit)
            self._folder.write(server_id, guest)

    def _change(self, server_id: str, guest: Guest) -> None:
        self._existing(server_id)
        self._folder.write(server_id, guest)

    def _existing(self, server_id: str) -> Guest:
        if (guest := self._folder.read(server_id)) is None:
            raise DriverError(f"There is no guest {server_id}.")
        return guest


def _wait_while_held(controls: Path, server_id: str) -> None:
    hold = controls / guest_folder.HOLD
    if not hold.exists():
        return
    marker = controls / (guest_folder.HELD + server_id)
    with marker.open("w") as file:
        # The lock dies with the agent, which tells a live marker from one left behind.
        fcntl.flock(file, fcntl.LOCK_EX)
        while hold.exists():
            time.sleep(HOLD_POLL_SECONDS)
        marker.unlink(missing_ok=True)


def _fail_if_told(controls: Path) -> None:
    failure = DriverError("The simulated hypervisor was told to fail this build.")
    if (controls / guest_folder.FAIL).exists():
        raise failure
    for token in controls.glob(guest_folder.FAIL_ONCE + "*"):
        with suppress(FileNotFoundError):
            token.unlink()
            raise failure
