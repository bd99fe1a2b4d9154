"""Plans on a manual cloud, with a real scheduler and agents that a test steers."""

from random import Random

from conductor.plans.runner import PlanRunner
from conductor.servers.commands import CommandBuilder
from hostler.ledger import flavors, hosts, servers
from hostler.model.guests import Operation, Power
from hostler.model.identity import Caller
from hostler.model.moves import MoveKind
from hostler.model.plans import PlanState
from hostler.model.servers import Task
from hostler.model.tasks import ResultStatus
from tests.support import values
from tests.support.manual import cloud_with_hosts, finish_task, get_server, place_server

ADMIN = Caller("admin", "admins", frozenset({"admin"}), "req-plan")


def cloud_for_plans(make_cloud, ledger=None, **options):
    """It has a scheduler. Hosts a, b and c each have room for 15 servers of 1 GiB."""
    cloud = cloud_with_hosts(make_cloud, ledger, schedulers=1, **options)
    cloud.runner, cloud.plan_requests = new_runner(cloud), []
    cloud.proposals = []  # one put here stands in for the scheduler's
    cloud.failing_sends = set()  # by server id
    plan_service = cloud.placer.plan_service()

    def propose(request):
        cloud.plan_requests.append(request)
        return cloud.proposals.pop(0) if cloud.proposals else plan_service.propose(request)

    cloud.dispatcher.scheduler.propose = propose
    return cloud


def new_runner(cloud):
    return PlanRunner(cloud.conf, cloud.ledger, cloud.operations.moves, cloud.dispatcher, Random())


def run_on(cloud, host, name="vm", gib=1, **fields):
    size = values.flavor(memory_mb=1024 * gib)
    if not cloud.read(flavors.get_many, [size.id]):
        cloud.ledger.write(lambda tx: flavors.add(tx, size))
    server = place_server(cloud, host, name=name, flavor_id=size.id, **fields)
    finish_task(cloud, server)
    return server


def share_storage(cloud, *names):
    for name in names:
        inventory = values.inventory(storage="filer")
        cloud.endpoint.register(values.registration(name, f"agent-{name}", inventory, ()))


def set_disabled(cloud, host, disabled=True, reason=None):
    cloud.ledger.write(lambda tx: hosts.set_disabled(tx, host, disabled, reason))


def begin_drain(cloud, host="a", dry_run=False, **more):
    return cloud.operations.plans.drain(ADMIN, host, dry_run, **more)


def advance_plan(cloud, plan):
    cloud.runner.advance(cloud.operations.plans.get(plan.id))
    return cloud.operations.plans.get(plan.id)


def busy_servers(cloud):
    return [s for s in cloud.read(servers.stalled, cloud.now, 1000) if s.task is not None]


def moving_names(cloud):
    return sorted(server.name for server in busy_servers(cloud) if server.move)


def finish_moves(cloud):
    """The scheduler and the agents do all that they owe, but for builds."""
    while waiting := [s for s in busy_servers(cloud) if s.task is not Task.SPAWNING]:
        if unplaced := [s.id for s in waiting if s.task is Task.MOVE_SCHEDULING]:
            cloud.placer.place([unplaced])
        commands = cloud.read(CommandBuilder(cloud.conf).compose, waiting)
        assert unplaced or commands, waiting
        by_id = {server.id: server for server in waiting}
        for command in commands:
            _obey(cloud, command, by_id[command.server_id])


def run_plan(cloud, plan):
    for _ in range(30):
        if (plan := advance_plan(cloud, plan)).state is not PlanState.RUNNING:
            return plan
        finish_moves(cloud)
    raise AssertionError(f"it does not end: {plan}")


def hosts_of(cloud, *some):
    return [get_server(cloud, server).host for server in some]


def _obey(cloud, command, server):
    operation, move = command.operation, server.move
    power = Power.RUNNING if move and move.was_running else Power.OFF
    if operation is Operation.SEND and server.id in cloud.failing_sends:
        return finish_task(cloud, command, ResultStatus.FAILED, power)
    if operation is Operation.SEND:
        power = None if move.request.kind is MoveKind.LIVE else Power.OFF
    elif operation in (Operation.PREPARE, Operation.DISCARD, Operation.DESTROY):
        power = None
    return finish_task(cloud, command, power=power)


def states(plan):
    return [(step.move.name, str(step.state)) for step in plan.steps]
