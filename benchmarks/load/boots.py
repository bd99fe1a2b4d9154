"""Boots timed from outside, from the first POST until none is building."""

import secrets
import statistics
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager

import msgspec

from benchmarks.figures import CannotMeasure
from benchmarks.load.cpu import cpu_used
from benchmarks.load.session import Session

CLIENTS = 16
FLAVOR = {"vcpus": 1, "ram": 512, "disk": 1}
PATIENCE = 900.0


class Burst(msgspec.Struct, frozen=True):
    active: int
    faults: list[str]  # one for each server that did not become ACTIVE
    seconds: float
    cpu_seconds: dict[str, float]

    @property
    def rate(self) -> float:
        return self.active / self.seconds


class Load:
    """Each measure deletes its servers afterwards, and touches no others."""

    def __init__(self, session: Session, pids: Mapping[str, int], name: str, image: str) -> None:
        self._session, self._pids, self._name = session, pids, name
        self._server: dict[str, object] = {"imageRef": image, "flavorRef": name}

    def hosts_up(self) -> int:
        services = self._session.call("GET", "/os-services?binary=nova-compute")["services"]
        return sum(each["state"] == "up" and each["status"] == "enabled" for each in services)

    def network_called(self, name: str) -> str:
        (network,) = self._session.call_network("GET", f"/networks?name={name}")["networks"]
        return str(network["id"])

    def burst(self, servers: int, clients: int = CLIENTS, network_id: str | None = None) -> Burst:
        """One create for each server, sent back to back."""
        creates = [("/servers", self._create(number, network_id)) for number in range(servers)]
        with cpu_used(self._pids) as cpu_seconds:
            began = time.perf_counter()
            self._session.call_all("POST", creates, clients)
            self._until_none("&status=BUILD", began)
            seconds = time.perf_counter() - began
        faults = self._faults(servers)
        if network_id:
            self._require_ports()
        self.delete_servers()
        if len(faults) == servers:
            raise CannotMeasure(f"no server became ACTIVE: {faults[0]}")
        return Burst(servers - len(faults), faults, seconds, cpu_seconds)

    def one_at_a_time(self, servers: int, rest: float = 0.05) -> float:
        """The median of the boots' seconds. A slow cloud gets longer to fall idle before each."""
        times: list[float] = []
        for number in range(servers):
            time.sleep(max([rest, *times[-1:]]))
            began = time.perf_counter()
            self._session.call("POST", "/servers", self._create(number))
            self._until_none("&status=BUILD", began)
            times.append(time.perf_counter() - began)
        if faults := self._faults(servers):
            raise CannotMeasure(f"a lone server did not become ACTIVE: {faults[0]}")
        self.delete_servers()
        return statistics.median(times)

    def delete_servers(self) -> None:
        ours = self._session.servers(f"/servers?name={self._name}")
        self._session.call_all("DELETE", [(f"/servers/{s['id']}", None) for s in ours], CLIENTS)
        self._until_none("", time.perf_counter())

    def _create(self, number: int, network_id: str | None = None) -> object:
        networks = [{"uuid": network_id}] if network_id else "none"
        return {"server": self._server | {"name": f"{self._name}-{number}", "networks": networks}}

    def _until_none(self, query: str, began: float) -> None:
        """Asking is load too, so it takes at most half the time, and less as the wait grows."""
        path = f"/servers?name={self._name}&limit=1{query}"
        while True:
            asked = time.perf_counter()
            if not self._session.call("GET", path)["servers"]:
                return
            now = time.perf_counter()
            if now - began > PATIENCE:
                raise CannotMeasure(f"GET {path} still lists a server after {PATIENCE:g} s")
            time.sleep(min(0.25, max(now - asked, (now - began) / 200)))

    def _require_ports(self) -> None:
        for server in self._session.servers(f"/servers/detail?name={self._name}&status=ACTIVE"):
            if not server["addresses"] or server["security_groups"] != [{"name": "default"}]:
                raise CannotMeasure(f"{server['name']} lacks its address or the default group")

    def _faults(self, expected: int) -> list[str]:
        """Confirms, once the clock has stopped, that every server had really ended."""
        servers = list(self._session.servers(f"/servers/detail?name={self._name}"))
        ended = sum(server["status"] in ("ACTIVE", "ERROR") for server in servers)
        if ended != expected:
            raise CannotMeasure(f"{expected} servers were accepted, but {ended} have ended")
        failed = [server for server in servers if server["status"] == "ERROR"]
        return [server.get("fault", {}).get("message", "no fault is shown") for server in failed]


@contextmanager
def load_on(variables: Mapping[str, str], pids: Mapping[str, int]) -> Iterator[Load]:
    """``variables`` are an admin's OS_* variables; ``pids`` name the processes to be metered."""
    name = f"load{secrets.token_hex(4)}"
    with closing(Session(variables)) as session:
        load = Load(session, pids, name, session.first_image())
        session.call("POST", "/flavors", {"flavor": {"id": name, "name": name, **FLAVOR}})
        try:
            yield load
        finally:
            load.delete_servers()
            session.call("DELETE", f"/flavors/{name}")
