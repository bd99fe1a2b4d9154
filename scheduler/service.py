"""The scheduler process: takes calls, merges them into batches, and shows that it is alive."""

import logging
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from random import Random

from oslo_config.cfg import ConfigOpts
from prometheus_client.core import GaugeMetricFamily, Metric

from hostler.conf import nova
from hostler.ledger import checks
from hostler.ledger.backup.controllers import Controller
from hostler.ledger.hosts import processes
from hostler.ledger.ledger import Ledger
from hostler.ledger.migrations import version
from hostler.model.errors import Unavailable
from hostler.model.hosts import Role
from hostler.rpc import oslo_bus, sealed_bus
from hostler.rpc import scheduler as scheduler_rpc
from hostler.runtime.batcher import Batcher
from hostler.runtime.health import wait_for_service
from hostler.runtime.periodic import Periodic
from hostler.runtime.service import Service
from scheduler import metrics
from scheduler.pacing import TimeSlices
from scheduler.placement.placer import Placer
from scheduler.placement.rounds import MOST_SERVERS
from scheduler.placement.scoring import load_rules

LOG = logging.getLogger(__name__)

_Call = tuple[Sequence[str], Future[list[str]]]


class SchedulerService(Service):
    def __init__(self, conf: ConfigOpts) -> None:
        self._conf = conf
        rules = load_rules(conf)
        for note in nova.notes(conf):
            LOG.warning("%s", note)
        self._running = ExitStack()
        self._ledger = Ledger(conf.database.connection)
        self._running.callback(self._ledger.close)
        self._controller = Controller(self._ledger, Role.SCHEDULER, conf.host)
        self._placer = Placer(conf, self._ledger, rules, Random())
        self._calls: Batcher[_Call] = Batcher("placer", self._answer, MOST_SERVERS)
        self._running.callback(self._calls.stop)

    def start(self) -> None:
        wait_for_service(lambda: version.require_current(self._ledger))
        self._controller.sign_on()
        self._running.callback(self._controller.sign_off)
        sealed = sealed_bus.for_controller(self._conf)
        bus = sealed(
            wait_for_service(lambda: oslo_bus.connect(self._conf, self._conf.transport_url))
        )
        self._running.callback(bus.close)
        wait_for_service(self._report)
        wait_for_service(self._log_unknown_names)
        placer, leases = self._placer, self._placer.leases
        leases.fleet_cache.pacer.give_way = TimeSlices(placer.fleet_cache.await_batch)
        plan_service = placer.plan_service(TimeSlices(placer.fleet_cache.await_batch))
        listener = scheduler_rpc.listen(
            bus,
            place=self.place,
            dry_run=placer.dry_run,
            check_rebuild=placer.check_rebuild,
            serve_leases=leases.serve,
            inquire=leases.inquire,
            propose=plan_service.propose,
            measure_headroom=plan_service.headroom,
        )
        self._running.callback(listener.stop)
        self._running.callback(
            Periodic("The heartbeat", self._conf.report_interval, self._report).stop
        )

    def _log_unknown_names(self) -> None:
        with self._ledger.read() as db:
            for problem in checks.unknown_names(db, self._conf):
                LOG.warning("%s", problem)

    def stop(self) -> None:
        self._running.close()

    def reload(self) -> None:
        self._placer.reweigh(load_rules(self._conf).weighers)

    def gauges(self) -> Iterable[Metric]:
        depth = sum(len(server_ids) for server_ids, _ in self._calls.waiting())
        yield GaugeMetricFamily("hostler_scheduler_queue_depth", "Servers awaiting a batch.", depth)

    def place(self, server_ids: Sequence[str]) -> list[str]:
        answer: Future[list[str]] = Future()
        self._calls.put((server_ids, answer))
        return answer.result()

    def _answer(self, calls: list[_Call]) -> None:
        try:
            with metrics.BATCH_SECONDS.time():
                answers = self._placer.place([server_ids for server_ids, _ in calls])
        except Exception as error:
            LOG.error("A batch failed: %s", error, exc_info=not isinstance(error, Unavailable))
            for _, future in calls:
                future.set_exception(error)
        else:
            for (_, future), answer in zip(calls, answers, strict=True):
                future.set_result(answer)

    def _report(self) -> None:
        self._controller.check()
        with self._ledger.transaction() as tx:
            processes.beat(tx, Role.SCHEDULER, [self._conf.host])
        # An idle scheduler keeps up as well, so that its next batch has little to read.
        self._placer.fleet_cache.follow()
