"""The conductor process: its parts, and the order in which they start and stop.

The service runs the parts on threads, and the simulation in steps. So a part takes its time from
`ledger.clock` and its chances from `random`, and waits only for the ledger, the bus, a Batcher or
a Future. Work that repeats is a periodic task, and starts no thread.
"""

import logging
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, closing
from functools import partial
from random import Random, SystemRandom
from typing import NamedTuple

from oslo_config.cfg import ConfigOpts
from prometheus_client.core import Metric

from conductor import metrics
from conductor.api.app import build_app
from conductor.api.framework.middleware import instrumented
from conductor.cells import CellHealth, CellSenders, connect_cells, connect_default, stop_all
from conductor.hosts.fencing import FenceCommand, Fencer
from conductor.hosts.ownership import Liveness
from conductor.images.store import SWEEP_SECONDS
from conductor.leases.service import LeaseTrigger
from conductor.manager import ConductorManager
from conductor.moves.confirm_window import ConfirmWindow
from conductor.ovn import waiting
from conductor.ovn.trigger import CHASSIS_SECONDS, POLL_SECONDS, OvnTrigger
from conductor.ovn.writer import Writer
from conductor.plans.runner import PlanRunner, PlanTrigger
from conductor.purge import Purger
from conductor.repair.run import AutomaticRepair
from conductor.rpc_api import AgentEndpoint
from conductor.servers.admin_passwords import RESEAL_SECONDS
from conductor.tasks.dispatch import Dispatcher
from conductor.tasks.reconcile import Reconciler
from conductor.trigger import TICK_SECONDS
from hostler.ledger import checks
from hostler.ledger.backup.controllers import Controller
from hostler.ledger.engine import postgresql, sqlite_space
from hostler.ledger.ledger import Ledger
from hostler.ledger.migrations.version import require_current
from hostler.ledger.networking import declared
from hostler.model.hosts import DEFAULT_CELL, Role
from hostler.rpc import conductor as conductor_rpc
from hostler.rpc import sealed_bus
from hostler.rpc.agent import AgentClient
from hostler.rpc.bus import Bus
from hostler.rpc.scheduler import SchedulerClient
from hostler.runtime import timeslice
from hostler.runtime.health import wait_for_service
from hostler.runtime.http import serve_http
from hostler.runtime.periodic import Periodic
from hostler.runtime.service import COLLECT_SECONDS, Service, collect_garbage

LOG = logging.getLogger(__name__)


class ConductorService(Service):
    def __init__(self, conf: ConfigOpts) -> None:
        self._conf = conf
        self._running = ExitStack()

    def start(self) -> None:
        conf, running = self._conf, self._running
        timeslice.enable()
        ledger = running.enter_context(closing(Ledger(conf.database.connection)))
        wait_for_service(lambda: require_current(ledger))
        self._ledger = ledger
        controller = Controller(ledger, Role.CONDUCTOR, conf.host)
        controller.sign_on()
        running.callback(controller.sign_off)
        wait_for_service(self._declare_networks)
        sealed = sealed_bus.for_controller(conf)
        bus = sealed(running.enter_context(closing(connect_default(conf))))
        cells = {cell: sealed(each) for cell, each in connect_cells(conf, running).items()}
        manager, periodic_tasks = assemble(conf, ledger, bus, SystemRandom(), running, cells)
        app = instrumented(build_app(conf, ledger, manager))
        purger = Purger(conf, ledger)
        periodics: list[Periodic] = []
        running.callback(lambda: stop_all(each.stop for each in periodics))
        for name, interval, work in (
            *periodic_tasks,
            ("Purging", conf.retention.purge_interval, purger.purge),
            ("Trimming histories", conf.retention.purge_interval, manager.trimmer.trim),
            ("Keeping room for deletes", SWEEP_SECONDS, lambda: sqlite_space.keep_reserve(ledger)),
            ("Collecting garbage", COLLECT_SECONDS, collect_garbage),
            ("Sweeping the image store", SWEEP_SECONDS, manager.image_store.sweep),
            (
                "Watching writers",
                postgresql.STALL_CHECK_SECONDS,
                lambda: postgresql.cut_off_frozen_writer(ledger.database),
            ),
            ("Checking the database", conf.report_interval, controller.check),
        ):
            periodics.append(Periodic(name, interval, work))
        running.callback(purger.interrupt)
        running.callback(manager.trimmer.interrupt)
        api = conf.api
        server = serve_http(app, api.listen, api.port, api.ssl_cert_file, api.ssl_key_file)
        running.callback(server.stop)

    def stop(self) -> None:
        self._running.close()

    def gauges(self) -> Iterable[Metric]:
        yield from metrics.of_the_cloud(self._ledger, self._conf.default_availability_zone)
        if self._conf.ovn.nb_connection:
            yield from metrics.of_ovn(self._ledger)

    def _declare_networks(self) -> None:
        with self._ledger.read() as db:
            for name in declared.differing(db, self._conf):
                LOG.info("Storing the network %s as this conductor's sections have it", name)
        self._ledger.write(lambda tx: declared.store(tx, self._conf))
        with self._ledger.snapshot() as db:
            for problem in checks.undeclared_networks(db, self._conf):
                LOG.warning("%s", problem)


class PeriodicTask(NamedTuple):
    name: str
    interval: float
    work: Callable[[], object]


def assemble(
    conf: ConfigOpts,
    ledger: Ledger,
    bus: Bus,
    random: Random,
    running: ExitStack,
    cells: Mapping[str, Bus] = {},
) -> tuple[ConductorManager, list[PeriodicTask]]:
    """The conductor listens to agents from now until `running` closes."""
    timeout = conf.rpc_response_timeout
    buses = {DEFAULT_CELL: bus, **cells}
    senders = CellSenders({cell: AgentClient(each, timeout) for cell, each in buses.items()})
    scheduler = SchedulerClient(bus, timeout)
    dispatcher = Dispatcher(ledger, scheduler, senders)
    running.callback(dispatcher.stop)
    manager = ConductorManager(conf, ledger, dispatcher, random)
    resend = conf.conductor.resend_interval
    leases = LeaseTrigger(ledger, manager.leases, dispatcher, resend / 2)
    running.callback(leases.stop)
    runner = PlanRunner(conf, ledger, manager.moves, dispatcher, random)
    plans = PlanTrigger(ledger, runner, resend / 2)
    manager.plans.watchers.append(plans.wake)
    running.callback(plans.stop)
    stops = [
        conductor_rpc.listen(b, AgentEndpoint(manager, cell)).stop for cell, b in buses.items()
    ]
    running.callback(stop_all, stops)
    running.callback(scheduler.stop_retrying)  # runs first, since the parts above await calls

    def tick() -> None:
        """One task, since waking is most of what an idle conductor spends."""
        plans.tick()  # first, since it neither waits nor fails
        leases.tick()

    reconciler = Reconciler(conf, ledger, dispatcher)
    cell_health = CellHealth(conf, ledger, cells.keys())
    repairs = AutomaticRepair(ledger, manager.repair)
    periodic_tasks = [
        PeriodicTask("Repairing after a failover", conf.report_interval, repairs.run_if_due),
        PeriodicTask(
            "Re-sending", resend / 4, lambda: reconciler.drive_stalled(cell_health.outdone)
        ),
        PeriodicTask("Destroying leftovers", resend, reconciler.destroy_leftovers),
        PeriodicTask("Offloading shelved servers", resend, manager.shelving.offload_due),
        PeriodicTask("Keeping leases and plans", TICK_SECONDS, tick),
        PeriodicTask(
            "Resealing passwords", RESEAL_SECONDS, lambda: manager.admin_passwords.reseal(ledger)
        ),
        PeriodicTask("Watching cells", cell_health.interval, cell_health.judge),
    ]
    for cell, each in buses.items():
        client = conductor_rpc.ConductorClient(each, timeout)
        liveness = Liveness(conf, ledger, client.ping, cell)
        watching = f"Watching the hosts of cell {cell}" if cells else "Watching hosts"
        periodic_tasks.append(PeriodicTask(watching, conf.report_interval, liveness.check))
        probe = partial(cell_health.probe, cell, client.ping_broker)
        periodic_tasks.append(PeriodicTask(f"Reaching cell {cell}", cell_health.interval, probe))
    if conf.ovn.nb_connection:
        writer = Writer(conf, ledger, partial(waiting.release, conf, ledger, dispatcher))
        ovn = OvnTrigger(ledger, writer)
        running.callback(ovn.stop)
        periodic_tasks += [
            PeriodicTask("Watching OVN's chassis", CHASSIS_SECONDS, writer.watcher.look),
            PeriodicTask("Writing to OVN", POLL_SECONDS, ovn.wake),
        ]
    if conf.resize_confirm_window:
        window = ConfirmWindow(conf, ledger, manager.transitions, dispatcher)
        periodic_tasks.append(PeriodicTask("Confirming", window.interval, window.confirm_overdue))
    if conf.fencing.command:
        ping = conductor_rpc.ConductorClient(bus, timeout).ping
        fencer = Fencer(conf, ledger, manager, FenceCommand(conf).run, ping)
        periodic_tasks.append(PeriodicTask("Fencing", conf.report_interval, fencer.check))
    return manager, periodic_tasks
