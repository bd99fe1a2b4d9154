"""A ledger with servers put wherever a test likes, and the plans that are made for it."""

from itertools import combinations, groupby, product

from msgspec.structs import replace

from hostler.ledger import claims, moves, plans, server_groups, servers
from hostler.ledger.servers.states import save_states
from hostler.model.allocations import Claim
from hostler.model.identity import Caller
from hostler.model.moves import MoveRequest, MoveStatus
from hostler.model.plans import Goal, Plan, PlanRequest, PlanState
from hostler.model.server_groups import GroupPolicy, Scope
from hostler.model.servers import Move, State, Task
from tests.support import values
from tests.unit.scheduler import build

ADMIN = Caller("admin", "admins", frozenset({"admin"}), "req-move")


class Estate:
    def __init__(self, site):
        self.site, self.ledger, self.add_hosts = site, site.ledger, site.add_hosts
        self.placer = build.placer(self.ledger)
        self.plan_service = self.placer.plan_service()

    def group(self, policy, **fields):
        group = values.group(policy, **fields)
        self.ledger.write(lambda tx: server_groups.add(tx, group))
        return group.id

    def put(self, host, size=None, **fields):
        size = size or values.flavor()
        server = values.server(size, **({"state": State.ACTIVE, "task": None} | fields), host=host)
        with self.ledger.transaction() as tx:
            servers.add(tx, [server])
            claims.add(tx, [Claim(server.id, host, size.amounts)])
        return server

    def plan(self, goal):
        """The id of a rebalance that moves can belong to."""
        times = {"created_at": 0, "updated_at": 0, "closed_at": 0}
        plan = Plan(
            id=values.new_id(),
            aim=PlanRequest(goal=goal),
            caller=ADMIN,
            state=PlanState.DONE,
            **times,
        )
        self.ledger.write(lambda tx: plans.add(tx, plan))
        return plan.id

    def drain(self, host, **more):
        return self.plan_service.propose(PlanRequest(goal=Goal.DRAIN, host=host, **more))

    def rebalance(self, goal=Goal.SPREAD, budget=50):
        return self.plan_service.propose(PlanRequest(goal=goal, budget=budget))


def routes(proposal):
    return {leg.name: leg.destination for leg in proposal.legs}


def carry_out(estate, proposal, plan_id=None):
    """Through the scheduler's own placing, which must agree to each leg's destination."""
    for _, unit in groupby(proposal.legs, lambda leg: leg.unit or leg.server_id):
        legs = list(unit)
        ids, unit_id = [leg.server_id for leg in legs], legs[0].unit and values.new_id()
        begun = [
            _begun(
                server,
                MoveRequest(kind=leg.kind, host=leg.destination, unit=unit_id, plan_id=plan_id),
            )
            for server, leg in zip(estate.site.servers(ids), legs, strict=True)
        ]
        with estate.ledger.transaction() as tx:
            save_states(tx, begun)
            moves.save(tx, begun)
        estate.placer.place([ids])
        placed = estate.site.servers(ids)
        assert [s.move and s.move.destination for s in placed] == [leg.destination for leg in legs]
        done = [replace(s, task=None, move=None, host=s.move.destination) for s in placed]
        with estate.ledger.transaction() as tx:
            claims.release(tx, [(leg.server_id, leg.source) for leg in legs])
            save_states(tx, done)
            moves.save(tx, done, [replace(s.move, status=MoveStatus.COMPLETED) for s in placed])


def _begun(server, wish):
    move = Move(
        uuid=values.new_id(),
        server_id=server.id,
        project_id=server.project_id,
        caller=ADMIN,
        wish=wish,
        source=server.host,
        former=server.spec,
        wanted=server.spec,
        created_at=0,
        updated_at=0,
    )
    return replace(server, task=Task.MOVE_SCHEDULING, move=move)


class Town:
    """A small fleet drawn by chance, and plain arithmetic on it. Groups may start out broken."""

    def __init__(self, estate, rng, hosts, count, tidy=False):
        self.sizes = {
            f"h{n}": (rng.choice((6, 8, 10)), rng.choice((6, 8, 12))) for n in range(hosts)
        }
        self.racks = {name: f"r{n // 2}" for n, name in enumerate(self.sizes)}
        for name, (vcpus, gib) in self.sizes.items():
            estate.add_hosts(name, vcpus=vcpus, memory_mb=1024 * gib, rack=self.racks[name])
        kinds = [
            (policy, rng.choice((Scope.HOST, Scope.HOST, Scope.RACK))) for policy in GroupPolicy
        ]
        self.groups = {
            estate.group(policy, scope=scope): (policy, scope) for policy, scope in kinds
        }
        self.servers, self.where = {}, {}
        for _ in range(count):
            size = rng.randint(1, 4), rng.randint(1, 4)
            group_id = rng.choice([*self.groups, None, None, None, None])
            host = rng.choice(list(self.sizes)[: rng.randint(1, hosts)])
            self.servers["new"], where = (size, group_id), self.where | {"new": host}
            if self.fits(where) and not (tidy and self.breaches(where)[0]):
                flavor = values.flavor(size[0], 1024 * size[1])
                id_ = estate.put(host, flavor, group_id=group_id).id
                self.servers[id_], self.where[id_] = (size, group_id), host

    def loads(self, where):
        return {
            host: max(
                sum(self.servers[id_][0][k] for id_, at in where.items() if at == host) / size[k]
                for k in (0, 1)
            )
            for host, size in self.sizes.items()
        }

    def fits(self, where):
        return max(self.loads(where).values()) <= 1

    def breaches(self, where):
        hard = soft = 0
        for group_id, (policy, scope) in self.groups.items():
            homes = [host for id_, host in where.items() if self.servers[id_][1] == group_id]
            homes = [self.racks[host] for host in homes] if scope is Scope.RACK else homes
            if policy is GroupPolicy.ANTI_AFFINITY:
                hard += len(homes) - len(set(homes))
            elif policy is GroupPolicy.AFFINITY:
                hard += len(homes) - max(map(homes.count, homes), default=0)
            else:
                near = policy is GroupPolicy.SOFT_AFFINITY
                soft += sum((a == b) is not near for a, b in combinations(homes, 2))
        return hard, soft

    def fewest_stranded(self, lost):
        """By trying every way. A server that is stranded stays where it is."""
        ids = [id_ for id_, host in self.where.items() if host in lost]
        hosts, fewest = [None, *(host for host in self.sizes if host not in lost)], len(ids)
        for way in product(hosts, repeat=len(ids)):
            where = self.where | {id_: to for id_, to in zip(ids, way, strict=True) if to}
            if way.count(None) < fewest and self.fits(where) and not self.breaches(where)[0]:
                fewest = way.count(None)
        return fewest
