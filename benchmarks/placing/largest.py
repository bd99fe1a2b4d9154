"""A scheduler at 100,000 hosts and 1,000,000 claims: its rate, its start and its memory."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from benchmarks.figures import CannotMeasure, Figure, Plan, at_most
from benchmarks.load.cpu import peak_mb
from benchmarks.placing import ledgers, rates
from benchmarks.placing.creates import Creates, spec_of, trace_mix
from hostler.auth.message_keys import ensure_root_keys
from hostler.conf import defaults
from hostler.ledger.ledger import Ledger
from hostler.rpc import oslo_bus, sealed_bus
from hostler.rpc.bus import Bus
from hostler.rpc.scheduler import SchedulerClient

PATIENCE_SECONDS = 300


def run(plan: Plan) -> Iterator[Figure]:
    hosts, each = plan.size(100_000, 200), rates.SERVERS_ON_A_HOST
    with ledgers.sqlite() as url, ledgers.fleet(url, hosts, ledgers.plain_host, each) as ledger:
        case = f"{hosts:,} hosts and {hosts * each:,} claims"
        for _ in range(plan.repeat):
            yield from _footprint(ledger, url, plan.size(1000, 20), case)
        case = f"{hosts:,} hosts, mixed, SQLite"
        yield from rates.passes(plan, ledger, trace_mix(), plan.size(10_000, 200), case, 2000)


def _footprint(ledger: Ledger, url: str, count: int, case: str) -> Iterator[Figure]:
    """Memory is the peak after placements and a refusal, for which it copies the fleet."""
    fitting = ledgers.accept(ledger, Creates(trace_mix()), count)
    too_big = ledgers.accept(ledger, Creates([(spec_of(999, 1024), 1)]), 1)
    began = time.perf_counter()
    with scheduler_process(url) as (pid, bus):
        yield Figure(f"Scheduler ready, {case}", time.perf_counter() - began, "s", at_most(30))
        client, waiting = SchedulerClient(bus, PATIENCE_SECONDS), {*fitting, *too_big}
        while waiting:
            waiting.difference_update(client.place(sorted(waiting)))
        rates.require_placed(ledger, fitting)
        yield Figure(f"Scheduler's peak memory, {case}", peak_mb(pid), "MiB", at_most(1024))


@contextmanager
def scheduler_process(
    url: str, program: Sequence[str] = ("scheduler",)
) -> Iterator[tuple[int, Bus]]:
    """A real process, once it says that it is ready: its id, and a bus that reaches it."""
    with tempfile.TemporaryDirectory(prefix="hostler-") as folder:
        broker, log, settings = f"file://{folder}/broker", Path(folder, "log"), Path(folder, "conf")
        settings.write_text(
            f"[DEFAULT]\ntransport_url = {broker}\nstate_path = {folder}\n"
            f"[database]\nconnection = {url}\n"
        )
        conf = defaults(DEFAULT={"state_path": folder})
        ensure_root_keys(conf.identity.key_repository)
        command = [sys.executable, "-m", *program, "--config-file", str(settings)]
        with log.open("w") as out, subprocess.Popen(command, stdout=out, stderr=out) as process:
            try:
                deadline = time.monotonic() + PATIENCE_SECONDS
                while " is ready" not in (said := log.read_text()):
                    if process.poll() is not None or time.monotonic() > deadline:
                        raise CannotMeasure(f"the scheduler did not start: {said}")
                    time.sleep(0.02)
                with closing(oslo_bus.connect(conf, broker)) as bus:
                    yield process.pid, sealed_bus.for_controller(conf)(bus)
            finally:
                process.kill()
