"""A second kind of resource, whose tasks take the same path as a server's."""

import zlib
from collections import Counter
from contextlib import closing
from typing import ClassVar

import pytest
from msgspec import Struct
from msgspec.structs import replace

from compute_agent.hosts import host as agent_host
from compute_agent.tasks import commands as agent_tasks
from compute_agent.tasks.journal import Journal
from compute_agent.tasks.steps import Do, Sleep
from conductor.tasks.handler import TaskHandler
from hostler.model.guests import Power, ServerResult
from hostler.model.tasks import SERVER, Command, CommandResult, ResultStatus
from tests.support.virtual import services

WIDGET = "widget"


class WidgetCommand(Command, frozen=True, kw_only=True, tag=WIDGET):
    kind: ClassVar[str] = WIDGET

    widget_id: str
    size: int

    @property
    def key(self):
        return WIDGET, self.widget_id

    @property
    def removes(self):
        return self.operation == "remove"


class WidgetResult(CommandResult, frozen=True, kw_only=True, tag=WIDGET):
    kind: ClassVar[str] = WIDGET

    widget_id: str
    size: int | None

    @property
    def key(self):
        return WIDGET, self.widget_id

    @property
    def gone(self):
        return self.size is None


class Widget(Struct, frozen=True):
    kind: ClassVar[str] = WIDGET

    id: str
    addressee: str
    project_id: str = "project"
    task: str | None = None
    generation: int = 0
    wanted: int = 0
    size: int | None = None  # as its host last said
    sent_at: float = 0.0


class Widgets(TaskHandler):
    """The conductor's side."""

    def __init__(self, cloud):
        self._cloud, self.rows, self.progress = cloud, {}, []

    def begin(self, task, size=0, id_="w"):
        row = self.rows.get(id_) or Widget(id_, self._cloud.host("a"))
        changes = {"generation": row.generation + 1, "sent_at": self._cloud.now}
        self.rows[id_] = row = replace(row, task=task, wanted=size, **changes)
        self._cloud.call(self._cloud.dispatcher.drive, [row])
        self._cloud.advance(0.1)

    def state(self, id_="w"):
        return self.rows[id_].task, self.rows[id_].size

    def commands(self, db, waiting):
        return [
            WidgetCommand(
                host=row.addressee,
                widget_id=row.id,
                generation=row.generation,
                operation=row.task,
                request_id="req",
                size=row.wanted,
            )
            for row in waiting
        ]

    def apply_result(self, result):
        if (row := self.rows[result.widget_id]).generation == result.generation:
            self.rows[row.id] = replace(row, task=None, size=result.size)

    def awaited(self, db, ids):
        return {(id_, self.rows[id_].generation) for id_ in ids if self.rows[id_].task}

    def stalled(self, db, before, most):
        return [row for row in self.rows.values() if row.task and row.sent_at <= before][:most]

    def retry(self, tx, stalled):
        self.rows |= {row.id: replace(row, sent_at=tx.now) for row in stalled}
        return stalled

    def record_progress(self, tx, reports):
        self.progress += reports


class Stored(Struct):
    size: int
    generation: int


class Storage:
    """What the host has, which outlives its agent."""

    def __init__(self):
        self.widgets, self.performed, self.is_slow = {}, Counter(), False


@pytest.fixture
def storage(monkeypatch):
    storage = Storage()

    class WidgetTasks(agent_tasks.TaskHandler):
        """The agent's side."""

        def observe(self, resource_id):
            return Do(storage.widgets.get, resource_id)

        def perform(self, lock, command, observed):
            while storage.is_slow:
                yield Sleep(0.5)
            storage.performed[command.generation] += 1
            storage.widgets[command.widget_id] = Stored(command.size, command.generation)
            if command.removes:
                del storage.widgets[command.widget_id]
            return WidgetResult(
                host=command.host,
                widget_id=command.widget_id,
                generation=command.generation,
                status=ResultStatus.DONE,
                size=None if command.removes else command.size,
            )

        def progressed(self):
            return ["w"]

    monkeypatch.setitem(agent_host.TASK_HANDLERS, WIDGET, WidgetTasks)
    return storage


@pytest.fixture
def cloud(storage, make_cloud, monkeypatch, tmp_path):
    """Its agent reads a real journal afresh at each start."""
    run_agent, journals = services.run_agent, []

    def with_a_journal(conf, name, bus, drivers, _, reach):
        journals.append(Journal(tmp_path / "journal", drivers, lambda: 0))
        run_agent(conf, name, bus, drivers, journals[-1], reach)

    monkeypatch.setattr(services, "run_agent", with_a_journal)
    yield make_cloud(hosts={"a": "8c/16G"})
    for journal in journals:
        journal.close()


@pytest.fixture
def widgets(cloud):
    cloud.dispatcher.handlers[WIDGET] = handler = Widgets(cloud)
    return handler


def await_resending(cloud):
    cloud.advance(2 * cloud.conf.conductor.resend_interval)


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("lost", ["perform", "report_result"])
def test_a_task_outlasts_a_lost_message_and_is_done_once(cloud, widgets, storage, lost, restarts):
    with cloud.network.dropping(lost) as dropped:
        widgets.begin("resize", 5)
    assert (len(dropped), widgets.state()) == (1, ("resize", None))
    if restarts:
        cloud.restart("compute-agent")
    await_resending(cloud)
    assert (widgets.state(), storage.performed) == ((None, 5), {1: 1})


def test_a_repeated_command_is_answered_from_the_journal(cloud, widgets, storage):
    widgets.begin("resize", 5)
    cloud.network.deliver(*cloud.network.sent("perform"))
    cloud.settle()
    first, second = cloud.network.sent("report_result")
    assert (second.argument, storage.performed) == (first.argument, {1: 1})


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(("newer", "left"), [("resize", {"w": Stored(7, 2)}), ("remove", {})])
def test_a_stale_generation_is_ignored(cloud, widgets, storage, newer, left, restarts):
    with cloud.network.dropping("perform") as late:
        widgets.begin("resize", 5)
    widgets.begin(newer, 7)
    if restarts:
        cloud.restart("compute-agent")
    cloud.network.deliver(*late)
    await_resending(cloud)
    assert (storage.widgets, storage.performed) == (left, {2: 1})
    assert len(cloud.network.sent("report_result")) == 1


def test_an_agent_that_dies_at_work_is_sent_the_command_again(cloud, widgets, storage):
    storage.is_slow = True
    widgets.begin("resize", 5)
    cloud.advance(2 * cloud.conf.report_interval)
    assert {(each.kind, each.resource_id) for each in widgets.progress} == {(WIDGET, "w")}
    cloud.restart("compute-agent")
    storage.is_slow = False
    await_resending(cloud)
    assert (widgets.state(), storage.performed) == ((None, 5), {1: 1})


def test_a_server_and_a_widget_of_one_id_share_no_lock_and_no_generation(cloud, widgets, storage):
    server = cloud.member.boot()
    for size in range(5):
        widgets.begin("resize", size, server.id)
    storage.is_slow = True
    widgets.begin("resize", 9, server.id)
    cloud.member.remove(server.id)
    assert (cloud.guests(), widgets.state(server.id)) == ({}, ("resize", 4))
    storage.is_slow = False
    cloud.advance(1)
    assert widgets.state(server.id) == (None, 9)


def test_a_journal_holds_other_kinds_beside_the_lines_of_0_1_0(tmp_path):
    path, about = tmp_path / "journal", {"host": "h", "status": ResultStatus.DONE}
    line = b'[7,{"host":"h","server_id":"x","generation":3,"result":"done","power":"off"}]'
    path.write_bytes(b"hostler-journal 1\n%08x %b\n" % (zlib.crc32(line), line))
    server = ServerResult(server_id="x", generation=3, power=Power.OFF, **about)
    widget = WidgetResult(widget_id="x", generation=1, size=2, **about)
    with closing(Journal(path, ["h"], lambda: 7)) as journal:
        journal.put(widget)
    with closing(Journal(path, ["h"], lambda: 7)) as journal:
        assert [journal.get("h", (kind, "x")) for kind in (SERVER, WIDGET)] == [server, widget]
