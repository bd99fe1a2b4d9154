"""A driver as the docs of 0.1.0 describe one, with nothing optional. Do not adapt it."""

from pathlib import Path

from compute_agent.drivers import Driver, DriverError, Guest, Inventory, Power
from hostler.runtime.green import blocking


class MinimalDriver(Driver):
    """A guest is a file that holds its power and its generation."""

    def __init__(self, folder):
        self._folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    @classmethod
    def hosts(cls, conf):
        return {conf.host: cls(Path(conf.state_path, "minimal"))}

    def inventory(self):
        return Inventory(vcpus=8, memory_mb=16384, disk_gb=100)

    def guests(self):
        states = {path.stem: path.read_text().split() for path in self._folder.glob("*.guest")}
        return {id_: Guest(Power(power), int(number)) for id_, (power, number) in states.items()}

    def spawn(self, server_id, generation, spec):
        self._store(server_id, generation, Power.RUNNING)

    def rebuild(self, server_id, generation, spec, running):
        self._store(server_id, generation, Power.RUNNING if running else Power.OFF)

    def destroy(self, server_id):
        blocking((self._folder / f"{server_id}.guest").unlink, True)

    def start(self, server_id, generation):
        self._change(server_id, generation, lambda _: Power.RUNNING)

    def stop(self, server_id, generation):
        self._change(server_id, generation, lambda _: Power.OFF)

    def reboot(self, server_id, generation, hard):
        self.start(server_id, generation)

    def suspend(self, server_id, generation):
        self._change(server_id, generation, lambda p: p if p is Power.OFF else Power.SUSPENDED)

    def wake(self, server_id, generation):
        self._change(server_id, generation, lambda p: Power.RUNNING if p is Power.SUSPENDED else p)

    def console_log(self, server_id, most_bytes):
        return b"minimal\n"[-most_bytes:]

    def _change(self, server_id, generation, power_after):
        if (guest := self.guest(server_id)) is None:
            raise DriverError(f"There is no guest {server_id}.")
        self._store(server_id, generation, power_after(guest.power))

    def _store(self, server_id, generation, power):
        draft = self._folder / f"{server_id}.draft"
        draft.write_text(f"{power} {generation}")
        blocking(draft.replace, draft.with_suffix(".guest"))
