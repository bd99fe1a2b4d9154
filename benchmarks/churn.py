"""Whether anything grows while servers come and go.

python -m benchmarks.churn [--minutes 30] [--rate 4] [--config-file FILE]

It needs redis-server or valkey-server on PATH, and exits with 1 if a figure has grown.
"""

import argparse
import itertools
import re
import secrets
import signal
import statistics
import sys
import tempfile
import time
from collections import Counter, deque
from contextlib import closing, suppress
from pathlib import Path
from random import Random
from typing import Any

import redis
import sqlalchemy as sa

from hostler.cli.client import Client, Refused
from hostler.cli.local.cloud import LocalCloud
from hostler.cli.local.seed import IMAGE_NAMES
from hostler.cli.local.settings import Account, UpOptions
from hostler.ledger import schema
from hostler.ledger.ledger import Ledger

HOSTS = 20
LIVING = 60
SAMPLE_SECONDS = 10.0
SETTINGS = """
[retention]
purge_interval = 5
deleted_server_days = 0.001
event_days = 0.001
usage_days = 0.001
dead_service_days = 0.001
tombstone_days = 0.001
changes = 500

[network.default]
cidr = 10.20.0.0/22
"""
# A figure has grown if its mean in the last sixth of the run is this far above the third sixth's.
TOLERANCE = 0.05
NOISE = {"MiB": 0.5, "descriptors": 2, "rows": 20, "KiB": 16, "keys": 2, "files": 5}

Sample = dict[tuple[str, str], float]  # by subject and unit


class Churn:
    """Each step creates a server and deletes the oldest, and some steps do more."""

    def __init__(self, cloud: LocalCloud) -> None:
        self._cloud, self._rng = cloud, Random(0)
        self.done: Counter[str] = Counter()
        self.admin, self._member = self._log_in(cloud.admin), self._log_in(cloud.demo)
        self._fits, self._too_big = self._flavor("fits", 1), self._flavor("too-big", 999)
        self._living: deque[str] = deque()
        self._groups = deque(self._group() for _ in range(10))
        self._elders = [self._create(self._fits) for _ in range(5)]  # whose histories grow

    def step(self, number: int) -> None:
        rng, refused = self._rng, number % 10 == 0
        group = rng.choice(self._groups) if rng.random() < 0.5 else None
        self._living.append(self._create(self._too_big if refused else self._fits, group))
        self.done["creates of a flavor that fits nowhere"] += refused
        if len(self._living) > LIVING:
            self._member.compute("DELETE", f"/servers/{self._living.popleft()}")
            self.done["deletes"] += 1
        if number % 2 == 0:
            self._switch(rng.choice(self._elders if number % 4 else self._living))
        if number % 5 == 0:
            self._renew_token()
        if number % 20 == 0:
            self._member.compute("GET", "/servers/detail")
            self._groups.append(self._group())
            self._member.compute("DELETE", f"/os-server-groups/{self._groups.popleft()}")
        if number % 50 == 0:
            made = self.admin.compute("POST", "/os-aggregates", {"aggregate": {"name": "passing"}})
            self.admin.compute("DELETE", f"/os-aggregates/{made['aggregate']['id']}")

    def _log_in(self, account: Account) -> Client:
        return Client(**account.auth(self._cloud.url))

    def _renew_token(self) -> None:
        self.done["fresh tokens"] += 1
        self._member.close()
        if self.done["fresh tokens"] % 5 == 1:  # the others come of a token, as a password is slow
            self._member = self._log_in(self._cloud.demo)
            self._first_token = self._member.session.get_token()
        else:
            login = self._cloud.demo.auth(self._cloud.url)
            self._member = Client(**login, auth_type="token", token=self._first_token)

    def _flavor(self, name: str, vcpus: int) -> str:
        flavor = {"id": name, "name": name, "vcpus": vcpus, "ram": 256, "disk": 1}
        self.admin.compute("POST", "/flavors", {"flavor": flavor})
        return name

    def _group(self) -> str:
        policy = self._rng.choice(["anti-affinity", "affinity", "soft-anti-affinity"])
        body = {"server_group": {"name": policy, "policy": policy}}
        return str(self._member.compute("POST", "/os-server-groups", body)["server_group"]["id"])

    def _create(self, flavor: str, group: str | None = None) -> str:
        server = {
            "name": f"churn-{secrets.token_hex(4)}",
            "flavorRef": flavor,
            "imageRef": next(iter(IMAGE_NAMES)),
            "networks": "auto",
            "tags": ["churn"],
            "user_data": secrets.token_hex(64),
        }
        body: dict[str, Any] = {"server": server}
        if group:
            body["os:scheduler_hints"] = {"group": group}
        self.done.update(["creates", "creates in a group"] if group else ["creates"])
        return str(self._member.compute("POST", "/servers", body)["server"]["id"])

    def _switch(self, server_id: str) -> None:
        path = f"/servers/{server_id}"
        status = self._member.compute("GET", path)["server"]["status"]
        action = {"ACTIVE": "os-stop", "SHUTOFF": "os-start"}.get(status)
        if action is None:
            return
        try:
            self._member.compute("POST", f"{path}/action", {action: None})
            self.done["power actions"] += 1
        except Refused as refusal:
            if refusal.status != 409:  # the last action has not ended
                raise


def sample(cloud: LocalCloud, ledger: Ledger, broker: redis.Redis) -> Sample:
    found: Sample = {}
    for name, pid in cloud.supervisor.pids().items():
        status = Path(f"/proc/{pid}/status").read_text()
        found[name, "MiB"] = int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) / 1024
        found[name, "descriptors"] = len(list(Path(f"/proc/{pid}/fd").iterdir()))
    with ledger.snapshot() as db:
        for table in schema.metadata.tables.values():
            count = db.execute(sa.select(sa.func.count()).select_from(table)).scalar_one()
            found[f"table {table.name}", "rows"] = count
        pages, free, size = (
            db.execute(sa.text(f"PRAGMA {name}")).scalar_one()
            for name in ("page_count", "freelist_count", "page_size")
        )
    found["ledger in use", "KiB"] = (pages - free) * size / 1024
    found["ledger", "rows"] = sum(n for (_, unit), n in found.items() if unit == "rows")
    state = cloud.state
    found["ledger", "KiB"] = _kib(state.data, "ledger.sqlite")
    found["write-ahead log", "KiB"] = _kib(state.data, "ledger.sqlite-wal")
    found["agents' state", "KiB"] = _kib(state.data, "agent-*/*")
    found["hypervisors", "files"] = len(list(state.hypervisors.rglob("*")))
    found["broker", "keys"] = broker.dbsize()
    return found


def _kib(folder: Path, pattern: str) -> float:
    size = 0
    for path in folder.glob(pattern):
        with suppress(FileNotFoundError):
            size += path.stat().st_size
    return size / 1024


def report(samples: list[Sample]) -> list[str]:
    """Print each figure's mean in each sixth of the run. Returns those that have grown."""
    edges = [len(samples) * sixth // 6 for sixth in range(7)]
    grown = []
    for subject, unit in samples[-1]:
        means = [
            statistics.mean(each[subject, unit] for each in samples[start:end])
            for start, end in itertools.pairwise(edges)
        ]
        if max(means) >= 50 or not subject.startswith("table"):
            print(f"{subject:24}{unit:12}", *(f"{mean:9.1f}" for mean in means), flush=True)
        if means[-1] - means[2] > max(TOLERANCE * means[2], NOISE[unit]):
            grown.append(f"{subject} ({unit})")
    return grown


def run(cloud: LocalCloud, seconds: float, rate: float) -> list[str]:
    """Returns what went wrong."""
    churn, pids, samples = Churn(cloud), cloud.supervisor.pids(), list[Sample]()
    broker = redis.Redis(unix_socket_path=str(cloud.state.run / "broker.sock"), protocol=2)
    with closing(Ledger(cloud.conf.database.connection)) as ledger, closing(broker):
        began, due = time.monotonic(), 0.0
        for number in itertools.count():
            elapsed = time.monotonic() - began
            if elapsed >= len(samples) * SAMPLE_SECONDS:
                samples.append(sample(cloud, ledger, broker))
                if len(samples) % 30 == 0:
                    print(f"\nSo far, after {elapsed / 60:.0f} minutes:")
                    report(samples)
            if elapsed >= seconds:
                break
            time.sleep(max(0.0, due - elapsed))
            # A long stall is not made up for: the burst would pass for growth.
            due = max(due, elapsed - 1) + 1 / rate
            churn.step(number)
    print(f"\nMeans of each sixth of {seconds / 60:g} minutes:")
    faults = [f"{figure} has grown" for figure in report(samples)]
    print(", ".join(f"{count} {what}" for what, count in churn.done.items()))
    if cloud.supervisor.pids() != pids:
        faults.append("a process was started again")
    violations = churn.admin.compute("GET", "/hostler/audit")["violations"]
    return faults + [f"the audit found {violation}" for violation in violations]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--rate", type=float, default=4, help="creates a second")
    parser.add_argument("--config-file", type=Path, help="laid over the cloud's settings")
    args = parser.parse_args()
    if args.minutes < 1:
        parser.error("--minutes must be at least 1")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the cloud stops too
    with tempfile.TemporaryDirectory() as folder:
        settings = Path(folder, "churn.conf")
        settings.write_text(SETTINGS)
        files = (settings, args.config_file) if args.config_file else (settings,)
        request = UpOptions(
            port=0, hosts=HOSTS, conductors=2, schedulers=2, agents=2, config_files=files
        )
        with LocalCloud(Path(folder, "cloud"), request) as cloud:
            faults = run(cloud, 60 * args.minutes, args.rate)
    print("\n".join(faults) or "Nothing has grown, and the audit is clean.")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
