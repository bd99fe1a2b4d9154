"""Small fleets for property tests."""

from itertools import combinations, product

from hostler.model.server_groups import GroupPolicy, Scope
from tests.support import values
from tests.support.manual import add_group
from tests.unit.scheduler.plans.steps import put_server
from tests.unit.scheduler.steps import add_hosts


class RandomFleet:
    """A small fleet drawn by chance, and plain arithmetic on it. Groups may start out broken."""

    def __init__(self, cloud, rng, hosts, count, tidy=False):
        self.sizes = {
            f"h{n}": (rng.choice((6, 8, 10)), rng.choice((6, 8, 12))) for n in range(hosts)
        }
        self.racks = {name: f"r{n // 2}" for n, name in enumerate(self.sizes)}
        for name, (vcpus, gib) in self.sizes.items():
            add_hosts(cloud, name, vcpus=vcpus, memory_mb=1024 * gib, rack=self.racks[name])
        kinds = [
            (policy, rng.choice((Scope.HOST, Scope.HOST, Scope.RACK))) for policy in GroupPolicy
        ]
        self.groups = {
            add_group(cloud, policy, scope=scope): (policy, scope) for policy, scope in kinds
        }
        self.servers, self.where = {}, {}
        for _ in range(count):
            size = rng.randint(1, 4), rng.randint(1, 4)
            group_id = rng.choice([*self.groups, None, None, None, None])
            host = rng.choice(list(self.sizes)[: rng.randint(1, hosts)])
            self.servers["new"], where = (size, group_id), self.where | {"new": host}
            if self.fits(where) and not (tidy and self.breaches(where)[0]):
                flavor = values.flavor(size[0], 1024 * size[1])
                id_ = put_server(cloud, host, flavor, group_id=group_id).id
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
