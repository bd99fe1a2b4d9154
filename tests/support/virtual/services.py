"""The three services as virtual processes. Only this module knows how the product builds them."""

from concurrent.futures import Future
from contextlib import ExitStack
from functools import cache
from unittest import mock

from falcon import routing
from msgspec.structs import replace

from compute_agent.hosts.agent import Agent
from compute_agent.hosts.context import Context
from compute_agent.images.http import Interrupted
from compute_agent.images.upload import Uploader
from compute_agent.servers import queries
from compute_agent.service import settings_of
from conductor.api.app import build_app
from conductor.rpc_api import AgentEndpoint
from conductor.service import assemble
from hostler.model.errors import HostlerError
from hostler.rpc import agent as agent_rpc
from hostler.rpc import scheduler as scheduler_rpc
from hostler.rpc.conductor import ConductorClient
from hostler.runtime.batcher import Batcher
from scheduler.placement.placer import Placer
from scheduler.placement.rounds import MOST_SERVERS
from tests.support.virtual.kernel import Violation, Wakeup, current_process
from tests.support.virtual.threads import TaskLock, TaskRunner, repeat


class Journal:
    """An agent's, in memory."""

    def __init__(self):
        self._results = {}

    def get(self, host, key):
        return self._results.get((host, key))

    def put(self, result):
        self._results[result.host, result.key] = result


def write_at_once(ledger, write, item):
    """In place of `Ledger.write_batched`, for a caller that cannot wait for a writer's turn."""
    (answer,) = ledger.write(lambda tx: write(tx, [item]))
    if isinstance(answer, Exception):
        raise answer
    return answer


class _Router:
    """Applications with the same paths share the router that falcon compiles for them."""

    def __init__(self):
        self._resources, self._responders = {}, {}
        self.options = routing.CompiledRouterOptions()

    def add_route(self, path, resource, **_):
        self._resources[path] = resource

    def find(self, uri, req=None):
        if not (found := _compiled_router(tuple(self._resources)).find(uri, req)):
            return None
        _, _, fields, path = found
        if path not in self._responders:
            self._responders[path] = routing.map_http_methods(self._resources[path])
            routing.set_default_responders(self._responders[path])
        return self._resources[path], self._responders[path], fields, path


@cache
def _compiled_router(paths):
    router = routing.CompiledRouter()
    for path in paths:
        router.add_route(path, object())
    return router


def build_api(conf, ledger, operations):
    with mock.patch.object(routing, "DefaultRouter", _Router):
        return build_app(conf, ledger, operations)


def start_conductor(conf, ledger, bus, random):
    """Call each of these in a task of the process that is to run the service."""
    return assemble(conf, ledger, bus, random, ExitStack())


def keep_running(periodic_tasks):
    for task in periodic_tasks:
        repeat(current_process(), task.interval, task.work)


def agent_endpoint(operations, cell):
    return AgentEndpoint(operations, cell)


def start_scheduler(conf, ledger, bus, random, rules, timer):
    placer = Placer(conf, ledger, rules, random, timer)
    placer.fleet_cache.lock, placer.leases.fleet_cache.lock = TaskLock(), TaskLock()
    placer.leases._lock = TaskLock()

    def answer(calls):
        try:
            answers = placer.place([server_ids for server_ids, _ in calls])
        except HostlerError as error:
            for _, future in calls:
                future.set_exception(error)
        else:
            for (_, future), settled in zip(calls, answers, strict=True):
                future.set_result(settled)

    def place(server_ids):
        calls.put((server_ids, future := Future()))
        return future.result()

    calls = Batcher("placer", answer, MOST_SERVERS)
    plan_service = placer.plan_service()
    plan_service._proposing, plan_service._measuring = TaskLock(), TaskLock()
    scheduler_rpc.listen(
        bus,
        place=place,
        dry_run=placer.dry_run,
        check_rebuild=placer.check_rebuild,
        serve_leases=placer.leases.serve,
        inquire=placer.leases.inquire,
        propose=plan_service.propose,
        measure_headroom=plan_service.headroom,
    )
    return placer


def listen_as_agent(bus, name, perform):
    agent_rpc.listen(bus, name, perform, None, None, None)


class TaskUploader(Uploader):
    """In place of HTTP. `reach` gives a conductor's process and its way to serve, or None."""

    def __init__(self, conf, reach):
        super().__init__(None, conf.images.fetch_timeout)
        self._reach = reach

    def request(self, method, url, headers, body=None):
        data, answers, ended = b"".join(body or ()), [], Wakeup()
        if not (reached := self._reach()):
            raise Interrupted("The connection was refused.")
        process, serve = reached

        def answer():
            answers.append(serve(method, url, headers, data))
            ended.fire()

        process.spawn(answer)
        deadline = process.kernel.now + self.timeout
        while process.alive and not answers and process.kernel.now < deadline:
            ended.wait(1.0)
        if not answers or answers[0] is None:
            raise Interrupted("The connection broke.")
        return answers[0]


def run_agent(conf, name, bus, drivers, journal, reach=lambda: None):
    """It never returns."""
    runner = TaskRunner(current_process())
    settings = replace(settings_of(conf, f"{name}-identity"), name=name)
    conductor = ConductorClient(bus, conf.rpc_response_timeout)
    context = Context(settings, runner, conductor, journal, TaskUploader(conf, reach))
    agent = Agent(context, drivers)
    runner.run(agent.acquire_hosts())
    agent_rpc.listen(
        bus,
        name,
        agent.perform,
        lambda *asked: queries.console_log(drivers, *asked),
        lambda *asked: queries.examine(drivers, journal, *asked),
        lambda *asked: queries.diagnostics(drivers, *asked),
    )
    agent.start()
    runner.run(agent.until_refused())
    raise Violation("agents keep their names", f"{name}: {context.refusal}")
