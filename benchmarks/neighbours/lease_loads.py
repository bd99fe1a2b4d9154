"""Loads that leases put on the scheduler. Sizes are in proportion to the fleet."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import msgspec

from benchmarks.figures import CannotMeasure
from benchmarks.load.session import Session
from benchmarks.neighbours.trial import Trial, wait_for

_CLIENTS, _FLOODERS = 4, 32
_WHOLE_HOST_MB = 130_000
_MOST_SERVERS = 1000  # in one lease
_HOUR = 3600


def preemption(trial: Trial) -> None:
    """Ten preemptible leases fill each host, and one reservation needs half of them gone."""
    tenth = _lease(trial, trial.flavor(_WHOLE_HOST_MB // 10), preemptible=True)
    trial.admin.call_all("POST", [("/leases", tenth)] * 10 * trial.hosts, _CLIENTS)
    trial.await_builds(trial.admin)
    half = {"flavor": trial.flavor(_WHOLE_HOST_MB), "count": trial.hosts // 2, "duration": _HOUR}
    with trial.metered():
        path = _submit(trial.heavy, _lease(trial, **half, start="+01:00:00"), "reserved")
    with trial.beside_neighbour():
        trial.heavy.call("DELETE", path)
        _submit(trial.heavy, _lease(trial, **half, start="+00:00:20"), "running")


def reservations(trial: Trial) -> None:
    """Thirty servers are booked on each host. Plain servers then come and go, and hosts too."""
    count = min(trial.hosts, _MOST_SERVERS)
    with trial.beside_neighbour():
        for hour in range(1, 1 + 30 * trial.hosts // count):
            terms = {"count": count, "start": f"+{hour:02}:00:00", "duration": _HOUR}
            _submit(trial.heavy, _lease(trial, trial.tiny, **terms), "reserved")
    services = trial.admin.call("GET", "/os-services?binary=nova-compute")["services"]

    def change(service_id: str) -> None:
        made = trial.admin.call("POST", "/servers", {"server": trial.server("plain")})
        path = f"/servers/{made['server']['id']}"
        wait_for(lambda: trial.admin.call("GET", path)["server"]["status"] == "ACTIVE", "a boot")
        trial.admin.call("DELETE", path)
        trial.admin.call("PUT", f"/os-services/{service_id}", {"status": "disabled"})

    with trial.metered():
        change(services[0]["id"])
    with trial.beside_neighbour():
        change(services[1]["id"])
    trial.await_quiet()


def greedy_leases(trial: Trial) -> None:
    """Every host in a far year, a head that wants a whole host, and a flood of leases."""
    whole = trial.flavor(_WHOLE_HOST_MB)
    small = _lease(trial, trial.tiny, start="best_effort", duration=_HOUR)

    def flood(lease: bytes) -> None:
        with closing(trial.heavy.connect("compute")) as connection:
            for _ in range(250 * trial.hosts // _FLOODERS):  # `max_open` in all, at the usual size
                if connection.request("POST", "/leases", lease).status >= 400:
                    break

    with trial.beside_neighbour():
        far = {"count": trial.hosts, "start": "2126-01-01T00:00:00Z", "duration": 1}
        _require_refusal(trial.heavy, _lease(trial, whole, **far))
        # A larger one on each host leaves none empty, and has no end.
        spread = trial.server("plain", flavorRef=trial.flavor(2048), max_count=trial.hosts)
        trial.admin.call("POST", "/servers", {"server": spread})
        waiting = _lease(trial, whole, start="best_effort")
        with ThreadPoolExecutor(_FLOODERS) as pool:
            list(pool.map(flood, [msgspec.json.encode(waiting)] * _FLOODERS))
        _submit(trial.neighbour, small, "running")


def own_size(trial: Trial) -> None:
    """A member asks again and again for more than any flavor gives."""
    specs = {"hw:cpu_policy": "dedicated", "hw:mem_page_size": "2MB"}
    size = {"vcpus": 16, "memory_mb": 65_536, "disk_gb": 1900, "extra_specs": specs}
    lease = {"name": "vast", "image": trial.image, "networks": [], "resources": size}
    with trial.beside_neighbour():
        for _ in range(10 * trial.hosts):
            _require_refusal(trial.heavy, {"lease": lease})


def _lease(trial: Trial, flavor: object, **terms: object) -> object:
    usual = {"name": "lease", "image": trial.image, "flavor": flavor, "networks": []}
    return {"lease": usual | terms}


def _submit(session: Session, lease: object, state: str) -> str:
    """Returns its path, once it is in that state."""
    path = f"/leases/{session.call('POST', '/leases', lease)['lease']['id']}"

    def reached() -> bool:
        found = session.call("GET", path)["lease"]
        if found["closed_at"]:
            raise CannotMeasure(f"a lease is {found['state']}: {found['reason']}")
        return bool(found["state"] == state)

    wait_for(reached, f"a lease to be {state}")
    return path


def _require_refusal(session: Session, lease: object) -> None:
    with closing(session.connect("compute")) as connection:
        status = connection.request("POST", "/leases", msgspec.json.encode(lease)).status
    if status not in (400, 403):
        raise CannotMeasure(f"a lease past a member's limits got {status}")
