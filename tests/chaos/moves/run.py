"""All kinds of move go forward together, a step at a time. At each, every process is killed."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

from compute_agent.drivers.simulated.controls import BUILD, STEPS
from hostler.ledger import moves, servers
from hostler.model.servers import State, Task
from tests.chaos.api import Api
from tests.chaos.moves import invariants
from tests.chaos.moves.scenarios import (
    DESTINATION_AGENT,
    FAILED_AGENT,
    KINDS,
    LARGE,
    SOURCE_AGENT,
    Scenario,
    hosts_for,
    is_planned,
)
from tests.chaos.run import BACKENDS, tracebacks
from tests.support import crash_table
from tests.support.crash_table import STORAGES, UNDECIDED, Cell
from tests.support.processes import freezing
from tests.support.processes.control_plane import ControlPlane, Setup
from tests.support.waiting import until

CONDUCTOR, SCHEDULER = "conductor-1", "scheduler-1"
_OPTIONS = (
    ("DEFAULT", "allow_resize_to_same_host", True),
    ("DEFAULT", "instance_build_timeout", 3600),  # a held step is not to time out
    ("DEFAULT", "report_interval", 2),
    ("DEFAULT", "rpc_response_timeout", 4),
    ("conductor", "resend_interval", 1),
    ("moves", "live_migration_timeout", 1),  # from when its hold ends
)
# Hosts report a guest's coming and going a little later.
_MAY_LAG = ("guest-", "claim-leaked", "server-stranded")


@dataclass(frozen=True)
class Plan:
    backend: str = "sqlite-redis"
    seed: int = 1
    kinds: tuple[str, ...] = tuple(KINDS)
    victims: tuple[str, ...] = crash_table.VICTIMS

    def cells(self):
        """A plan needs a scheduler to begin, so its moves cannot be held before their placing."""
        return [
            cell
            for cell in crash_table.CELLS
            if cell.kind in self.kinds
            and cell.victim in self.victims
            and not (is_planned(cell.kind) and cell.step == Task.MOVE_SCHEDULING)
        ]


@dataclass
class Result:
    problems: list[str] = field(default_factory=list)
    crashes: Counter = field(default_factory=Counter)  # by `Cell`
    kills: int = 0


def run(plan, folder, say=print):
    with ExitStack() as held:
        database, broker = (kind and held.enter_context(kind()) for kind in BACKENDS[plan.backend])
        setup = Setup(plan.backend, _OPTIONS, schedulers=1, conductors=1, agents=3)
        fleet = {}
        for kind in plan.kinds:
            for storage in STORAGES:
                fleet |= hosts_for(kind, storage)
        urls = database and database.url, broker.url
        plane = held.enter_context(closing(ControlPlane(folder, setup, fleet, urls)))
        return _Run(plan, plane, say).complete()


def _step_of(server):
    return server.generation, server.task


class _Run:
    def __init__(self, plan, plane, say):
        self._plan, self._plane, self._say = plan, plane, say
        self._supervisor, self._result = plane.local.supervisor, Result()
        self._api = api = Api(plane.local.url, plane.local.admin)
        self._scenarios = [Scenario(plane, api, k, each) for k in plan.kinds for each in STORAGES]
        self._users = ThreadPoolExecutor(len(self._scenarios) * 2)
        self._requests = []  # a user waits while the conductor is dead

    def complete(self):
        result = self._result
        try:
            self._prepare()
            self._step_through(self._begin_moves())
            self._check_the_end()
            if missed := [cell for cell in self._plan.cells() if not result.crashes[cell]]:
                result.problems.append(f"{len(missed)} crashes were not made, such as {missed[0]}")
        except AssertionError as error:
            result.problems.append(str(error))
        finally:
            self._release()
            self._users.shutdown(wait=False, cancel_futures=True)
        result.problems += tracebacks(self._plane.local)
        return result

    def _prepare(self):
        self._plane.flavor(LARGE)
        for scenario in self._scenarios:
            scenario.create()
        self._await_idle()
        for scenario in self._scenarios:
            scenario.leave_one_choice()
            if scenario.move_kind.stopped:
                scenario.act("os-stop")
        self._await_idle()
        self._supervisor.halt(FAILED_AGENT)
        for scenario in self._scenarios:
            if scenario.evacuates:
                scenario.hypervisors[scenario.source].reboot()
                scenario.update_service(scenario.source, forced_down=True)
            if scenario.kind == "live, overdue":
                scenario.hypervisors[scenario.source].never_converge()
            for host in (scenario.source, scenario.destination):
                for step in set(STEPS) - {BUILD}:
                    scenario.hypervisors[host].hold(step)

    def _begin_moves(self):
        """Returns the moves as they stand once the first kills are over."""
        planned = [scenario for scenario in self._scenarios if is_planned(scenario.kind)]
        for scenario in reversed(planned):  # a rebalance first, while nothing else moves
            scenario.move_kind.begin(scenario)
        self._await_steps_held(planned)
        freezing.freeze(self._plane.ledger, [self._supervisor.pids()[SCHEDULER]])
        for scenario in self._scenarios:
            if scenario not in planned:
                self._requests.append(self._users.submit(scenario.move_kind.begin, scenario))
        self._await_steps_held(self._scenarios, unplaced=True)
        self._kill(SCHEDULER)
        for name in self._victims():
            self._kill(name)
            self._revive(name)
        self._revive(SCHEDULER)
        return self._await_steps_held(self._scenarios)

    def _step_through(self, standing):
        number = 0
        while standing:
            number += 1
            steps = Counter(str(server.task or UNDECIDED) for _, server in standing)
            self._say(f"Round {number}: {', '.join(f'{n} {s}' for s, n in sorted(steps.items()))}")
            self._audit(_MAY_LAG)
            # The last stays dead while the steps are taken, and so misses them or their answers.
            victims = self._victims()
            victims.append(victims.pop((self._plan.seed + number) % len(victims)))
            for name in victims:
                self._kill(name)
                going = self._take_steps(standing) if name == victims[-1] else {}
                self._revive(name)
                later = self._await_steps_held(self._scenarios, going)
            standing = later

    def _take_steps(self, standing):
        """Returns the step of each that goes. A group's first member goes ahead, to wait."""
        going = {}
        for scenario, server in standing:
            tasks = [other.task for same, other in standing if same is scenario]
            stays = tasks == [Task.PREPARING] * 2 and server.id != scenario.ids[0]
            if not stays and server.task is not Task.AWAITING_GROUP:
                self._requests.append(self._users.submit(scenario.take_step, server))
                going[server.id] = _step_of(server)
        return going

    def _victims(self):
        names = {
            "conductor": [CONDUCTOR],
            "source": [SOURCE_AGENT, FAILED_AGENT],
            "destination": [DESTINATION_AGENT],
        }
        found = [name for victim in self._plan.victims for name in names.get(victim, ())]
        evacuating = any(scenario.evacuates for scenario, _ in self._moving(self._scenarios))
        return [name for name in found if evacuating or name != FAILED_AGENT]

    def _kill(self, name):
        """An evacuation's source is dead already, so it comes back, and then dies again."""
        if name == FAILED_AGENT:
            self._supervisor.revive(name)
        before = {server.id: _step_of(server) for _, server in self._moving(self._scenarios)}
        self._supervisor.halt(name)
        self._result.kills += 1
        for scenario, server in self._moving(self._scenarios):
            parts = {
                "conductor": CONDUCTOR,
                "scheduler": SCHEDULER,
                "source": scenario.agents[server.move.source],
                "destination": scenario.agents.get(server.move.destination),
            }
            step = str(server.task or UNDECIDED)
            for victim, process in parts.items():
                if process == name and before.get(server.id) == _step_of(server):
                    self._result.crashes[Cell(scenario.kind, scenario.storage, step, victim)] += 1

    def _revive(self, name):
        if name != FAILED_AGENT:
            self._supervisor.revive(name)

    def _moving(self, scenarios):
        with self._plane.ledger.read() as db:
            found = servers.get_many(db, [id_ for scenario in scenarios for id_ in scenario.ids])
        return [(each, found[id_]) for each in scenarios for id_ in each.ids if found[id_].move]

    def _await_steps_held(self, scenarios, going=None, unplaced=False):
        """Until every move has begun, and has ended or stands at a step. Returns the latter."""

        def stands(scenario, server):
            if (going or {}).get(server.id) == _step_of(server):
                return False
            if server.task in (None, Task.AWAITING_GROUP, Task.MOVE_SCHEDULING):
                return unplaced or server.task is not Task.MOVE_SCHEDULING
            return server.id in scenario.hypervisors[server.addressee].held()

        def unsettled():
            self._check_invariants()
            with self._plane.ledger.read() as db:
                unbegun = [v for v in scenarios if not any(moves.of_server(db, i) for i in v.ids)]
            moving = self._moving(scenarios)
            still = [(v, s.task) for v, s in moving if not stands(v, s)]
            # A marker may be that of a step which has begun since the ledger was read.
            return unbegun or still or (moving != self._moving(scenarios) and "a change")

        until(lambda: not unsettled(), lambda: f"the moves to stand still: {unsettled()}")
        return self._moving(scenarios)

    def _check_invariants(self):
        for request in [each for each in self._requests if each.done()]:
            self._requests.remove(request)
            assert not request.exception(), f"a request failed: {request.exception()}"
        wrong = [each for scenario in self._scenarios for each in invariants.at_any_time(scenario)]
        assert not wrong, "; ".join(wrong[:5])

    def _await_idle(self, state=None):
        def busy():
            with self._plane.ledger.read() as db:
                found = servers.get_many(db, [id_ for each in self._scenarios for id_ in each.ids])
            return [s.name for s in found.values() if s.task or state not in (None, s.state)]

        until(lambda: not busy(), lambda: f"{busy()} to come to rest")

    def _release(self):
        for scenario in self._scenarios:
            for hypervisor in scenario.hypervisors.values():
                hypervisor.release()

    def _check_the_end(self):
        self._release()
        lost = [scenario for scenario in self._scenarios if scenario.evacuates]
        for scenario in lost:
            assert scenario.hypervisors[scenario.source].guests(), f"{scenario} left no stale guest"
        self._supervisor.revive(FAILED_AGENT)
        for scenario in lost:
            scenario.update_service(scenario.source, forced_down=False)
        self._await_none(
            lambda: [m for each in self._scenarios for m in invariants.at_the_end(each)]
        )
        self._await_none(lambda: self._api.compute("GET", "/hostler/plans")["plans"])
        self._audit()
        for scenario in self._scenarios:
            for server_id in scenario.ids:
                self._api.compute("DELETE", f"/servers/{server_id}")
        self._await_idle(State.DELETED)
        used = self._api.compute("GET", "/limits")["limits"]["absolute"]
        held = [used[f"total{name}Used"] for name in ("Instances", "Cores", "RAM")]
        held += [host["claims"] for host in self._api.compute("GET", "/hostler/fleet")["hosts"]]
        assert not any(held), f"quota or claims are still held with no server: {held}"

    def _audit(self, excused=()):
        def violations():
            found = self._api.compute("GET", "/hostler/audit")["violations"]
            return [each["message"] for each in found if not each["code"].startswith(excused)]

        self._await_none(violations)

    def _await_none(self, find):
        until(lambda: not find(), lambda: f"an end to {find()[:5]}")
