"""A ledger with servers put wherever a test likes, and the plans that are made for it."""

from itertools import groupby

from msgspec.structs import replace

from hostler.ledger import claims, moves, plans, servers
from hostler.ledger.servers.states import save_states
from hostler.model.allocations import Claim
from hostler.model.identity import Caller
from hostler.model.moves import MoveKind, MoveRequest, MoveStatus
from hostler.model.needs import Hints
from hostler.model.plans import Goal, Plan, PlanRequest, PlanState
from hostler.model.servers import Move, State, Task
from tests.support import values
from tests.unit.scheduler import build
from tests.unit.scheduler.steps import boot_servers, get_servers

ADMIN = Caller("admin", "admins", frozenset({"admin"}), "req-move")


def put_server(cloud, host, size=None, **fields):
    size = size or values.flavor()
    server = values.server(size, **({"state": State.ACTIVE, "task": None} | fields), host=host)
    with cloud.ledger.transaction() as tx:
        servers.add(tx, [server])
        claims.add(tx, [Claim(server.id, host, size.amounts)])
    return server


def add_plan(cloud, goal):
    """The id of a rebalance that moves can belong to."""
    times = {"created_at": 0, "updated_at": 0, "closed_at": 0}
    plan = Plan(
        id=values.new_id(),
        request=PlanRequest(goal=goal),
        caller=ADMIN,
        state=PlanState.DONE,
        **times,
    )
    cloud.ledger.write(lambda tx: plans.add(tx, plan))
    return plan.id


def propose_drain(cloud, host, **more):
    return cloud.placer.plan_service().propose(PlanRequest(goal=Goal.DRAIN, host=host, **more))


def propose_rebalance(cloud, goal=Goal.SPREAD, budget=50):
    return cloud.placer.plan_service().propose(PlanRequest(goal=goal, budget=budget))


def routes(proposal):
    return {each.name: each.destination for each in proposal.moves}


def carry_out(cloud, proposal, plan_id=None):
    """Through the scheduler's own placing, which must agree to each move's destination."""
    for _, together in groupby(proposal.moves, lambda each: each.group_move or each.server_id):
        planned = list(together)
        ids, group_move = (
            [each.server_id for each in planned],
            planned[0].group_move and values.new_id(),
        )
        begun = [
            _begun(
                server,
                MoveRequest(
                    kind=each.kind, host=each.destination, group_move=group_move, plan_id=plan_id
                ),
            )
            for server, each in zip(get_servers(cloud, ids), planned, strict=True)
        ]
        with cloud.ledger.transaction() as tx:
            save_states(tx, begun)
            moves.save(tx, begun)
        cloud.placer.place([ids])
        placed = get_servers(cloud, ids)
        assert [s.move and s.move.destination for s in placed] == [
            each.destination for each in planned
        ]
        done = [replace(s, task=None, move=None, host=s.move.destination) for s in placed]
        with cloud.ledger.transaction() as tx:
            claims.release(tx, [(each.server_id, each.source) for each in planned])
            save_states(tx, done)
            moves.save(tx, done, [replace(s.move, status=MoveStatus.COMPLETED) for s in placed])


def _begun(server, request, new_spec=None):
    move = Move(
        uuid=values.new_id(),
        server_id=server.id,
        project_id=server.project_id,
        caller=ADMIN,
        request=request,
        source=server.host,
        old_spec=server.spec,
        new_spec=new_spec or server.spec,
        created_at=0,
        updated_at=0,
    )
    return replace(server, task=Task.MOVE_SCHEDULING, move=move)


def boot_on(cloud, host, size=None, **fields):
    spec = build.spec(size, hints=Hints(host=host))
    return boot_servers(cloud, cloud.placer, size=size, spec=spec, **fields)[0]


def place_move(cloud, *some, kind=MoveKind.COLD, wanted=None, **request):
    """The moves as the scheduler leaves them. Of a group move, it is asked about the first."""
    asked, spec = MoveRequest(kind=kind, **request), wanted and build.spec(wanted)
    begun = [replace(_begun(server, asked, spec), state=State.ACTIVE) for server in some]
    with cloud.ledger.transaction() as tx:
        save_states(tx, begun)
        moves.save(tx, begun)
    ids = [server.id for server in some]
    assert cloud.placer.place([ids[:1] if "group_move" in request else ids]) == [ids]
    with cloud.ledger.read() as db:
        found = moves.get_many(db, [server.move.uuid for server in begun])
    return [found[server.move.uuid] for server in begun]


def destinations(some):
    return [move.destination for move in some]
