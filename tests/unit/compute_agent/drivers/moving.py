"""One guest's moves between two real hosts, step by step, as a conductor would order them."""

import itertools
import uuid
from pathlib import Path
from xml.etree.ElementTree import fromstring

from msgspec.structs import replace

from hostler.model.moves import Transfer
from tests.support.samples.boot_images import WRITES, letters, sectors_written
from tests.support.waiting import until
from tests.unit.compute_agent.drivers.conftest import DriverHost

LINE = "up\n"


class End(DriverHost):
    def __init__(self, folder, host, daemon, server_id, options, sections):
        (folder / host).mkdir()
        usual = {"connection_uri": daemon.uri, "virt_type": "qemu", "shutdown_timeout": 0}
        usual |= daemon.options
        super().__init__(folder / host, "libvirt", host, libvirt=usual | options, **sections)
        self.daemon, self.id = daemon, server_id
        self.home = Path(options.get("shared_storage_path", self.folder / "guests"), server_id)

    def reconfigure(self, **options):
        self.driver = self.restarted(libvirt=options)

    def console(self):
        return self.driver.console_log(self.id, 2**20).decode()

    def await_writes(self):
        """Returns its console once the guest has written more."""
        before = len(self.console().replace(LINE, ""))
        until(lambda: len(self.console().replace(LINE, "")) > before + 1, self.console)
        return self.console()

    def disks(self):
        """The folder of those in its domain."""
        source = fromstring(self.daemon.domain(self.id).XMLDesc()).find("devices/disk/source")
        return Path(source.get("file")).parent

    def sets(self):
        return sorted(path.name for path in self.home.glob("*/"))

    def written(self):
        return sectors_written(self.disks() / "root.qcow2")

    def assert_never_interrupted(self):
        """It has booted once, and each letter that it put out has its sector. Pauses the guest."""
        self.await_writes()
        self.daemon.domain(self.id).suspend()
        text = self.console()
        assert text == LINE + letters(len(text) - len(LINE))
        assert self.written() - (len(text) - len(LINE)) in (0, 1)

    def assert_bare(self):
        assert self.daemon.names() == []
        assert self.daemon.connection.listAllStoragePools() == []
        assert not (self.home / f"held-by-{self.host}").exists()


class Pair:
    """Each step is taken twice, as after an agent's crash."""

    def __init__(self, folder, daemons, shared=False, sections=None, **options):
        self.id, self.shared = str(uuid.uuid4()), shared
        self.generations = itertools.count(1)
        named = dict(zip(("host-1", "host-2"), daemons, strict=True))
        peers = [f"{host} {daemon.uri}" for host, daemon in named.items()]
        options = {"migration_peer": peers, "live_migration_tls": False} | options
        if shared:
            (folder / "shared").mkdir()
            options["shared_storage_path"] = str(folder / "shared")
        ends = (End(folder, *each, self.id, options, sections or {}) for each in named.items())
        self.a, self.b = ends

    def boot(self, running=True, program=WRITES, **fields):
        self.program = program
        self.spec = self.a.spec(LINE.strip(), program, **fields)
        self.a.driver.rebuild(self.id, next(self.generations), self.spec, running)
        self.spec = replace(self.spec, machine=self.a.driver.guest(self.id).machine)
        if running:
            self.a.await_writes()

    def prepare(self, kind, source=None, destination=None, cached=True, **changes):
        """Unless it is `cached`, the guest's image has been deleted."""
        self.source, self.destination = source or self.a, destination or self.b
        image = self.destination.spec(LINE.strip(), self.program).image if cached else None
        self.wanted = replace(self.spec, **{"image": image} | changes)
        self.transfer = Transfer(
            kind=kind,
            move_id=str(uuid.uuid4()),
            source=self.source.host,
            destination=self.destination.host,
            shared=self.shared or self.source is self.destination,
        )
        for _ in range(2):
            handoff = self.destination.driver.prepare(self.id, self.wanted, self.transfer)
        self.transfer = replace(self.transfer, handoff=handoff)

    def send(self, aborted=lambda: False, **changes):
        self._twice(self.source.driver.send, replace(self.transfer, **changes), aborted)

    def arrive(self, running=True):
        self._twice(self.destination.driver.arrive, self.wanted, self.transfer, running)

    def confirm(self):
        self._discard(self.source)
        self._twice(self.destination.driver.commit)
        self.spec = self.wanted

    def revert(self, running=True):
        if self.destination.state():
            self._twice(self.destination.driver.stop)
        self._twice(self.source.driver.restore, self.spec, self.transfer, running)
        self._discard(self.destination)

    def attach(self, end, nic):
        spec = replace(self.spec, nics=(*self.spec.nics, nic))
        self._twice(end.driver.attach_interface, nic, spec)
        self.spec = spec

    def detach(self, end, nic):
        self.spec = replace(self.spec, nics=tuple(each for each in self.spec.nics if each != nic))
        self._twice(end.driver.detach_interface, nic, self.spec)

    def do(self, step, *arguments):
        step(self.id, next(self.generations), *arguments)

    def _discard(self, end):
        if self.source is not self.destination:
            for _ in range(2):
                end.driver.discard(self.id)
            end.assert_bare()

    def _twice(self, step, *arguments):
        generation = next(self.generations)
        for _ in range(2):
            step(self.id, generation, *arguments)
