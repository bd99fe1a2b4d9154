"""Boots a second on a large cloud that is in use, against a small and empty one.

The large one's servers, claims and guests are in place before it starts, in the project that then
boots. The clouds run one after the other, so that the large one's chores slow only itself.
"""

import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from benchmarks import population
from benchmarks.clouds import HOST, admin_variables, loaded, local_cloud
from benchmarks.figures import CannotMeasure, Figure, Plan, at_least, at_most
from benchmarks.load import rows
from benchmarks.load.boots import Burst
from benchmarks.load.session import Session
from compute_agent.tasks.journal import Journal
from hostler.auth.bootstrap import ensure_account
from hostler.cli.local.cloud import LocalCloud
from hostler.cli.local.seed import prepared_ledger
from hostler.cli.local.settings import UpOptions
from hostler.cli.local.state import StateDir
from hostler.conf import defaults
from hostler.conf.fleet import read_fleet
from hostler.ledger import hosts, identity
from hostler.ledger.ledger import Ledger

_AGENT = "agent-1"


def run(plan: Plan) -> Iterator[Figure]:
    few, many, residents = plan.size((50, 10_000, 100_000), (3, 20, 200))
    with local_cloud(few) as cloud:
        small_rate = statistics.median(burst.rate for burst in _bursts(cloud, plan))
    yield Figure(f"{rows.RATE} at {few} empty hosts", small_rate, "")
    with _in_use(many, residents) as cloud:
        began = time.perf_counter()
        with cloud:
            started = time.perf_counter() - began
            bursts = _bursts(cloud, plan)
            _require_clean(cloud, residents)
    setting = f" at {many:,} hosts with {residents:,} servers"
    yield Figure(f"Start of the cloud{setting}", started, "s")
    for burst in bursts:
        yield from rows.of_burst(burst, setting, failures=at_most(0))
        yield Figure(
            f"That rate against {few} empty hosts", burst.rate / small_rate, "times", at_least(0.5)
        )


def _bursts(cloud: LocalCloud, plan: Plan) -> list[Burst]:
    """Each is long enough to meet the agent's periodic work."""
    with loaded(cloud) as load:
        load.burst(plan.size(200, 2))
        return [load.burst(plan.size(8000, 20)) for _ in range(plan.repeat)]


@contextmanager
def _in_use(host_count: int, server_count: int) -> Iterator[LocalCloud]:
    """It has not been started."""
    with tempfile.TemporaryDirectory(prefix="hostler-") as folder:
        fleet = Path(folder, "fleet.ini")
        fleet.write_text(f"[hosts.host]\ncount = {host_count}\n{HOST}")
        cloud = LocalCloud(Path(folder, "cloud"), UpOptions(port=0, fleet=fleet))
        _populate(cloud.state, fleet, server_count)
        yield cloud


def _populate(state: StateDir, fleet: Path, count: int) -> None:
    state.create()
    conf = defaults(
        database={"connection": f"sqlite:///{state.data / 'ledger.sqlite'}"},
        identity={"key_repository": str(state.root.parent / "spare-keys")},
    )
    with prepared_ledger(conf) as ledger:
        ensure_account(ledger, "admin", "until the cloud sets its own", "admin", "admin")
    reports = {host.name: (_AGENT, host.inventory) for host in read_fleet(fleet, conf)}
    with closing(Ledger(conf.database.connection)) as ledger, ledger.transaction() as tx:
        hosts.report(tx, reports)
        (project,), (user,) = identity.find_projects(tx), identity.find_users(tx)
        like = population.running_server(tx, project.id, user.id, tx.now - 3600)
        residents = population.spread(like, list(reports), count)
        population.record(tx, residents)
    (state.data / _AGENT).mkdir(mode=0o700)
    path = state.data / _AGENT / "compute-agent.journal"
    with closing(Journal(path, reports, time.time)) as journal:
        population.plant_guests(state.hypervisors, journal, residents)


def _require_clean(cloud: LocalCloud, residents: int) -> None:
    with closing(Session(admin_variables(cloud))) as session:
        report = session.call("GET", "/hostler/audit")
    if not report["clean"]:
        raise CannotMeasure(f"the audit found: {report['violations'][0]['message']}")
    if {report["checked"][kind] for kind in ("servers", "claims", "guests")} != {residents}:
        raise CannotMeasure(f"{residents} servers should be running: {report['checked']}")
