"""A ledger with servers put wherever a test likes, and the plans that are made for it."""

from hostler.ledger import claims, groups, servers
from hostler.model.plans import Aim, Goal
from hostler.model.resources import Claim
from hostler.model.servers import State
from tests.support import values
from tests.unit.scheduler import build


class Estate:
    def __init__(self, site):
        self.site, self.ledger, self.add_hosts = site, site.ledger, site.add_hosts
        self.placer = build.placer(self.ledger)
        self.surveyor = self.placer.surveyor()

    def group(self, policy, **fields):
        group = values.group(policy, **fields)
        self.ledger.write(lambda tx: groups.add(tx, group))
        return group.id

    def put(self, host, size=None, **fields):
        size = size or values.flavor()
        server = values.server(size, **({"state": State.ACTIVE, "task": None} | fields), host=host)
        with self.ledger.transaction() as tx:
            servers.add(tx, [server])
            claims.add(tx, [Claim(server.id, host, size.amounts)])
        return server

    def drain(self, host, **more):
        return self.surveyor.propose(Aim(goal=Goal.DRAIN, host=host, **more))

    def rebalance(self, goal=Goal.SPREAD, budget=50):
        return self.surveyor.propose(Aim(goal=goal, budget=budget))


def routes(proposal):
    return {leg.name: leg.destination for leg in proposal.legs}
