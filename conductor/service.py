"""The conductor process: its parts, and the order in which they start and stop."""

from collections.abc import Iterable
from contextlib import ExitStack, closing
from random import SystemRandom

from oslo_config.cfg import ConfigOpts
from prometheus_client.core import Metric

from conductor import metrics
from conductor.api.app import build_app
from conductor.api.framework.middleware import watched
from conductor.assembly import assemble
from conductor.cells import buses
from conductor.images.store import SWEEP_SECONDS
from conductor.purge import Purger
from hostler.ledger import references
from hostler.ledger.backup.controllers import Controller
from hostler.ledger.engine import disk_reserve, stalls
from hostler.ledger.ledger import Ledger
from hostler.ledger.migrations.version import require_current
from hostler.model.hosts import Role
from hostler.rpc import sealed_bus
from hostler.runtime import timeslice
from hostler.runtime.http import serve_http
from hostler.runtime.patience import once_reachable
from hostler.runtime.periodic import Periodic
from hostler.runtime.service import COLLECT_SECONDS, Service, collect_garbage


class ConductorService(Service):
    def __init__(self, conf: ConfigOpts) -> None:
        self._conf = conf
        self._running = ExitStack()

    def start(self) -> None:
        conf, running = self._conf, self._running
        timeslice.enable()
        ledger = running.enter_context(closing(Ledger(conf.database.connection)))
        once_reachable(lambda: require_current(ledger))
        self._ledger = ledger
        controller = Controller(ledger, Role.CONDUCTOR, conf.host)
        controller.sign_on()
        running.callback(controller.sign_off)
        once_reachable(self._log_undeclared_networks)
        sealed = sealed_bus.for_controller(conf)
        bus = sealed(running.enter_context(closing(buses.connect_default(conf))))
        cells = {cell: sealed(each) for cell, each in buses.connect(conf, running).items()}
        workflows, chores = assemble(conf, ledger, bus, SystemRandom(), running, cells)
        app = watched(build_app(conf, ledger, workflows))
        purger = Purger(conf, ledger)
        periodics: list[Periodic] = []
        running.callback(lambda: buses.side_by_side(each.stop for each in periodics))
        for name, interval, work in (
            *chores,
            ("Purging", conf.retention.purge_interval, purger.purge),
            ("Trimming histories", conf.retention.purge_interval, workflows.trimmer.trim),
            ("Keeping room for deletes", SWEEP_SECONDS, lambda: disk_reserve.keep(ledger)),
            ("Collecting garbage", COLLECT_SECONDS, collect_garbage),
            ("Sweeping the image store", SWEEP_SECONDS, workflows.image_store.sweep),
            (
                "Watching writers",
                stalls.CHECK_SECONDS,
                lambda: stalls.cut_off_frozen_writer(ledger),
            ),
            ("Checking the database", conf.report_interval, controller.check),
        ):
            periodics.append(Periodic(name, interval, work))
        running.callback(purger.interrupt)
        running.callback(workflows.trimmer.interrupt)
        api = conf.api
        server = serve_http(app, api.listen, api.port, api.ssl_cert_file, api.ssl_key_file)
        running.callback(server.stop)

    def stop(self) -> None:
        self._running.close()

    def gauges(self) -> Iterable[Metric]:
        return metrics.of_the_cloud(self._ledger, self._conf.default_availability_zone)

    def _log_undeclared_networks(self) -> None:
        with self._ledger.snapshot() as db:
            references.log_problems(references.undeclared_networks(db, self._conf))
