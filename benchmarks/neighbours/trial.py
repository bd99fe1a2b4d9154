"""A cloud with an admin, a heavy user and a neighbour, and what is measured on it."""

import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from benchmarks.clouds import add_member, admin_variables
from benchmarks.figures import CannotMeasure
from benchmarks.load.connection import Connection
from benchmarks.load.cpu import clouds_share, cpu_used, peak_mb
from benchmarks.load.session import Session
from benchmarks.neighbours.neighbour import Creates, boot, creating, rule_in
from benchmarks.ovn import options_for, private_ovn
from hostler.cli.local.cloud import LocalCloud
from hostler.cli.local.settings import UpOptions

HOST_MEMORY_MB = 131_072
_HOST = f"vcpus = 32\nmemory_mb = {HOST_MEMORY_MB}\ndisk_gb = 2000\n"
_PATIENCE = 900.0
_QUIET_SECONDS, _QUIET_SHARE = 0.5, 0.1


class Trial:
    def __init__(self, cloud: LocalCloud, held: ExitStack) -> None:
        self._cloud, self._pids = cloud, cloud.supervisor.pids()
        logs = (cloud.state.log / f"{name}-1.log" for name in ("conductor", "scheduler"))
        self._metrics_urls = [re.findall(r"Metrics are at (\S+)", x.read_text())[0] for x in logs]
        self.hosts = len(cloud.host_names)
        self.admin = held.enter_context(closing(Session(admin_variables(cloud))))
        self.heavy = held.enter_context(closing(Session(add_member(cloud, "heavy"))))
        self._neighbour = add_member(cloud, "neighbour")
        self.neighbour = held.enter_context(closing(Session(self._neighbour)))
        self.image = self.admin.first_image()
        self.tiny = self.flavor(memory_mb=64)
        self.cpu_seconds = 0.0
        self.boots, self.rules = Creates(), Creates()
        self._creates = [(boot(self.server("neighbour")), self.boots)]
        if cloud.conf.ovn.nb_connection:
            group = self.neighbour.call_network("GET", "/security-groups")["security_groups"][0]
            joined = boot(self.server("neighbour", networks="auto"))
            self._creates = [(joined, self.boots), (rule_in(group["id"]), self.rules)]
        with self.beside_neighbour():
            time.sleep(2)
        self.idle_boot = statistics.median(self.boots.seconds)
        self.idle_rule = statistics.median(self.rules.seconds or [0.0])
        for _, creates in self._creates:
            creates.seconds.clear()

    def flavor(self, memory_mb: int) -> str:
        name = f"{memory_mb}mb"
        flavor = {"id": name, "name": name, "vcpus": 1, "ram": memory_mb, "disk": 1}
        self.admin.call("POST", "/flavors", {"flavor": flavor})
        return name

    def server(self, name: str, **fields: object) -> dict[str, object]:
        usual = {"name": name, "imageRef": self.image, "flavorRef": self.tiny, "networks": "none"}
        return usual | fields

    @contextmanager
    def beside_neighbour(self) -> Iterator[None]:
        with ExitStack() as held:
            for create, creates in self._creates:
                held.enter_context(creating(self._neighbour, create, creates))
            yield

    @contextmanager
    def metered(self) -> Iterator[None]:
        """Adds the cloud's CPU time for the block, and for the work that it leaves behind."""
        self.await_quiet()
        with cpu_used(self._pids) as used:
            yield
            self.await_quiet()
        self.cpu_seconds += clouds_share(used)

    def await_quiet(self) -> None:
        def quiet() -> bool:
            with cpu_used(self._pids) as used:
                time.sleep(_QUIET_SECONDS)
            return clouds_share(used) <= _QUIET_SHARE * _QUIET_SECONDS

        wait_for(quiet, "the cloud to fall idle")

    def await_builds(self, session: Session) -> None:
        building = "/servers?status=BUILD&limit=1"
        wait_for(lambda: not session.call("GET", building)["servers"], "the builds to end")

    def longest_hold(self) -> float:
        holds = []
        for url in self._metrics_urls:
            with closing(Connection(url, {}, None)) as connection:
                metrics = connection.request("GET", "").body.decode()
            holds += re.findall(r"(?m)^hostler_ledger_lock_longest_seconds (.+)", metrics)
        return max(map(float, holds))

    def peak_mb(self) -> float:
        if self._cloud.supervisor.pids() != self._pids:
            raise CannotMeasure("a service died, and was started again")
        return max(map(peak_mb, self._pids.values()))


Load = Callable[[Trial], None]


@contextmanager
def trial_on(hosts: int, disk_mb: int | None = None, with_ovn: bool = False) -> Iterator[Trial]:
    """With `disk_mb`, the whole cloud lies on a file system of that size."""
    with ExitStack() as held:
        folder = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="hostler-")))
        if disk_mb:
            mount = ["mount", "-t", "tmpfs", "-o", f"size={disk_mb}m", "tmpfs", str(folder)]
            subprocess.run(mount, check=True)
            held.callback(lambda: subprocess.run(["umount", "--lazy", folder], check=True))
        (fleet := folder / "fleet.ini").write_text(f"[hosts.host]\ncount = {hosts}\n{_HOST}")
        options = options_for(private_ovn(held)) if with_ovn else {}
        lines = ["[ovn]", *(f"{name} = {value}" for name, value in options.items())]
        (settings := folder / "settings.conf").write_text("\n".join(lines))
        request = UpOptions(port=0, fleet=fleet, config_files=(settings,))
        cloud = held.enter_context(LocalCloud(folder / "cloud", request))
        yield Trial(cloud, held)


def wait_for(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + _PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise CannotMeasure(f"waited {_PATIENCE:g} s for {what}")
        time.sleep(0.1)
