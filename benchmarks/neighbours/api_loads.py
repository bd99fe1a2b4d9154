"""Loads on the conductor. Sizes are in proportion to the fleet."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import msgspec

from benchmarks.figures import CannotMeasure
from benchmarks.load.session import Session
from benchmarks.neighbours.trial import HOST_MEMORY_MB, Trial

_RAW = {"disk_format": "raw", "container_format": "bare"}
_UPLOAD_MB = 3072
_MOST_SERVERS = 1000  # in one create


def full_disk(trial: Trial) -> None:
    """Two uploads at once, of unstated length, each larger than the ledger's disk."""

    def upload(name: str) -> None:
        with closing(trial.heavy.connect("image")) as connection:
            image = msgspec.json.encode({"name": name, **_RAW})
            made = msgspec.json.decode(connection.request("POST", "/v2/images", image).body)
            megabyte = b"[]" * 2**19
            with suppress(ConnectionError):  # the refusal comes before the end
                chunks = (megabyte for _ in range(_UPLOAD_MB))
                if connection.upload(f"/v2/images/{made['id']}/file", chunks).status < 400:
                    raise CannotMeasure("an upload that is larger than the disk was taken")

    with trial.beside_neighbour(), ThreadPoolExecutor() as pool:
        list(pool.map(upload, ("one", "two")))
        time.sleep(2)  # boots go on afterwards too


def large_images(trial: Trial) -> None:
    """Images with as many and as long properties as are allowed, looked up by name and listed."""
    properties = {f"note_{number}": "x" * 4096 for number in range(128)}
    with trial.beside_neighbour():
        with closing(trial.heavy.connect("image")) as connection:
            for number in range(5 * trial.hosts - 1):
                image = msgspec.json.encode({"name": f"image-{number}", **_RAW, **properties})
                if (status := connection.request("POST", "/v2/images", image).status) != 201:
                    raise CannotMeasure(f"image {number} got {status}")
        paths = "/v2/images?name=image-7", "/v2/images?limit=1000", "/v2/images?note_9=y"
        keep_reading(trial, trial.heavy, "image", paths)


def long_lists(trial: Trial) -> None:
    """A list of 70 MB: twelve clients ask for it and do not read, then eight read it in a loop."""
    metadata = {f"{number:0255}": "x" * 255 for number in range(128)}
    fill(trial, 5 * trial.hosts, metadata=metadata)
    path = "/servers/detail"
    with trial.beside_neighbour(), ExitStack() as unread:
        for _ in range(12):
            unread.enter_context(closing(trial.heavy.connect("compute"))).send("GET", path)
        time.sleep(trial.hosts / 40)
        keep_reading(trial, trial.heavy, "compute", [path] * 8)


def refused_creates(trial: Trial) -> None:
    """With a quota of 10, a project asks 30 times for 10 servers that fit nowhere."""
    quota = {"quota_set": {"instances": 10}}
    trial.admin.call("PUT", f"/os-quota-sets/{trial.heavy.project_id}", quota)
    vast = trial.server("vast", flavorRef=trial.flavor(4 * HOST_MEMORY_MB), max_count=10)
    with trial.beside_neighbour(), closing(trial.heavy.connect("compute")) as connection:
        for _ in range(30):
            connection.request("POST", "/servers", msgspec.json.encode({"server": vast}))
            time.sleep(0.1)


def long_reads(trial: Trial) -> None:
    """Name searches, hypervisor statistics and audits, with a hundred servers on each host."""
    fill(trial, 100 * trial.hosts)
    with trial.beside_neighbour():
        keep_reading(trial, trial.heavy, "compute", ["/servers?name=no.*such"] * 2)
        keep_reading(
            trial, trial.admin, "compute", ["/os-hypervisors/statistics", "/hostler/audit"]
        )


def large_create(trial: Trial) -> None:
    """One create of as many servers as is allowed."""
    with trial.beside_neighbour():
        fill(trial, 5 * trial.hosts)


def fill(trial: Trial, count: int, **fields: object) -> None:
    for start in range(0, count, _MOST_SERVERS):
        some = min(_MOST_SERVERS, count - start)
        server = trial.server("resident", min_count=some, max_count=some, **fields)
        trial.heavy.call("POST", "/servers", {"server": server})
        trial.await_builds(trial.heavy)


def keep_reading(trial: Trial, session: Session, service: str, paths: Sequence[str]) -> None:
    """A client for each path, for five seconds at the usual size."""
    end = time.monotonic() + trial.hosts / 40

    def client(path: str) -> None:
        with closing(session.connect(service)) as connection:
            while time.monotonic() < end:
                if (status := connection.request("GET", path).status) != 200:
                    raise CannotMeasure(f"GET {path} got {status}")

    with ThreadPoolExecutor(len(paths)) as pool:
        list(pool.map(client, paths))
