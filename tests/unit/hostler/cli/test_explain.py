"""`hostler explain` against the API in process."""

import io
import sys
from contextlib import nullcontext
from urllib.parse import urlencode

import pytest
from msgspec.structs import replace

from hostler.cli.client import Client, Refused
from hostler.cli.main import main
from hostler.ledger import flavors, images, server_groups, servers
from hostler.ledger.servers import placements
from hostler.ledger.servers.states import save_states
from hostler.model.decisions import (
    Candidate,
    DryRunResult,
    Explanation,
    Miss,
    MoveSummary,
    Outlook,
    Reason,
    Refusal,
)
from hostler.model.moves import MoveKind, MoveStatus
from hostler.model.servers import State, Task
from tests.support import values
from tests.support.api import ADMIN_PROJECT, IMAGE, PROJECT
from tests.unit.conductor.api.compute.servers import moving

LONG_HOSTS = [f"compute-{n}.rack-12.hall-3.north.cloud.example.org" for n in range(3)]
RANKING = tuple(Candidate(host, {"soft_anti_affinity": -100.0, "ram": 0.5}) for host in LONG_HOSTS)


class _InProcess:
    def __init__(self, account):
        self._account, self.project_id = account, ADMIN_PROJECT

    def compute(self, method, path, body=None, **query):
        query = urlencode({key: value for key, value in query.items() if value is not None})
        response = self._account.request(method, f"{path}?{query}", body, version="2.96")
        if response.status >= 300:
            raise Refused(response.status, response.message)
        return response.json

    def image(self, method, path, **query):
        return self.compute(method, f"/image{path}", **query)


@pytest.fixture
def api(make_api):
    return make_api(api={"max_limit": 2})  # so that names are on later pages


@pytest.fixture
def explain(api, monkeypatch):
    """Gives the exit status and the output, from an ASCII terminal of 80 columns."""
    monkeypatch.setattr(Client, "from_environment", lambda: nullcontext(_InProcess(api.admin)))
    monkeypatch.setenv("COLUMNS", "80")

    def run(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", out := io.TextIOWrapper(io.BytesIO(), "ascii"))
            patch.setattr(sys, "stderr", errors := io.StringIO())
            return main(["explain", *arguments]), out.buffer.getvalue().decode() + errors.getvalue()

    return run


def _add_server(api, name, explanation=None, **fields):
    server = values.server(name=name, **({"task": None} | fields))
    with api.ledger.transaction() as tx:
        servers.add(tx, [server])
        save_states(tx, [server])
        placements.store_explanations(tx, {server.id: explanation} if explanation else {}, ())
    return server.id


def _words(text):
    return " ".join(text.split())


def test_a_name_is_taken_whole_and_a_live_server_comes_first(api, explain):
    gone = {"state": State.DELETED, "deleted_at": 1.0}
    names = ["web.1", "webx1", "web.10", "c++ (a|b", "^a\\b$.*", values.new_id()]
    ids = {name: _add_server(api, name) for name in names} | {
        "old": _add_server(api, "old", **gone)
    }
    deleted = _add_server(api, "web.1", **gone)
    for given, server_id in (ids | {deleted.upper(): deleted}).items():
        status, output = explain(given)
        assert (status, server_id in output) == (0, True), output


def test_a_name_that_fits_none_or_several_is_refused(api, explain):
    twins = [_add_server(api, "twin") for _ in range(3)]
    status, output = explain("twin")
    assert (status, [twin in output for twin in twins]) == (2, [True] * 3)
    for given in ("twi", "", "x" * 600, "../servers", "a\nb", values.new_id()):
        status, output = explain(given)
        assert (status, output.count("\n")) == (2, 1)
        assert "no server has the name or id" in output
    assert "did you mean small?" in explain("--flavor", "smal")[1]


def test_a_dry_runs_flags_are_refused_with_a_server(explain):
    assert explain("vm", "--count", "2") == (
        2,
        "hostler: --count goes with --flavor, not with a server\n",
    )


def test_a_dry_run_takes_names(api, explain):
    group, asked = values.group("affinity", name="db", project_id=PROJECT), []
    with api.ledger.transaction() as tx:
        for vcpus in (2, 3, 4):
            flavors.add(tx, values.flavor(vcpus, id=f"f{vcpus}", public=False))
            server_groups.add(tx, replace(group, id=values.new_id(), name="other"))
        server_groups.add(tx, group := replace(group, id=values.new_id()))
    forecast = DryRunResult(hosts=("a", "b", "a"), ranking=RANKING, room=1203, room_is_exact=False)
    api.dispatcher.scheduler.dry_run = lambda rehearsal: asked.append(rehearsal) or forecast
    status, output = explain("--flavor=4c-1024m-1g", "--count=3", "--group=db", "--image=tiny")
    (one,) = asked
    assert (one.spec.flavor.id, one.count, one.group_id) == ("f4", 3, group.id)
    assert (status, one.spec.image.id) == (0, IMAGE.id)
    assert "3 servers would be placed on a (2), b." in output
    assert "room for at least 1,200 more, 1,203 in all" in output


def test_a_name_never_stands_for_another_projects_image(api, explain):
    private = replace(IMAGE, id=values.new_id(), name="theirs", public=False, project_id=PROJECT)
    with api.ledger.transaction() as tx:
        flavors.add(tx, values.flavor(id="f1"))
        images.add(tx, private)
    api.dispatcher.scheduler.dry_run = lambda rehearsal: DryRunResult(
        hosts=("a",), ranking=RANKING, room=1
    )
    status, output = explain("--flavor=f1", "--image=theirs")
    assert (status, "no image has the name or id theirs" in output) == (2, True)
    assert explain("--flavor=f1", f"--image={private.id}")[0] == 0


def test_long_host_names_leave_the_scores_whole(api, explain):
    status, output = explain(_add_server(api, "vm", Explanation(at=0, ranking=RANKING)))
    assert (status, max(map(len, output.splitlines())) <= 80) == (0, True)
    assert "soft_anti_affinity -100.0000 -100.0000 -100.0000" in _words(output)
    assert "Total -99.5000 -99.5000 -99.5000" in _words(output)
    assert "tied" in output


def test_a_refusal_shows_every_need_and_users_text_stays_text(api, explain):
    label = Reason("label", "x", "y", Outlook.NEVER, "the label [/red]\x1b[2J " * 4, "has y")
    full = Reason("memory-full", 2, 1, Outlook.NOT_NOW, "2 MiB", "has 1 MiB free")
    refusal = Refusal(
        message="No valid host was found.",
        detail="",
        cause=full,
        outlook=Outlook.NEVER,
        hosts=1500,
        removed={"labels": 1498, "memory": 2},
        misses=(Miss("a", {"memory": (full,)}), Miss("b", {"labels": (label,), "memory": (full,)})),
    )
    name = "[bold]caf\u00e9 :smile:"
    _add_server(api, name, Explanation(at=0, refusal=refusal))
    status, output = explain(name)
    assert (status, max(map(len, output.splitlines())) <= 80) == (0, True)
    assert "Server [bold]caf\\xe9 :smile: was refused" in output
    assert (output.count("[/red]\\x1b[2J"), "\x1b" in output) == (4, False)
    assert "labels 1,498 2 memory 2 0" in _words(output)
    assert _words(output).count("memory not now It needs 2 MiB, and the host has 1 MiB free.") == 2
    assert "It can never fit" in output


def test_a_member_may_ask_about_the_servers_of_their_own_project(api, explain, monkeypatch):
    server_id = _add_server(api, "vm", project_id=PROJECT)
    monkeypatch.setattr(Client, "from_environment", lambda: nullcontext(_InProcess(api.member)))
    for given in ("vm", server_id):
        status, output = explain(given)
        assert (status, server_id in _words(output)) == (0, True)
    for given in ("theirs", _add_server(api, "theirs", project_id="another")):
        status, output = explain(given)
        assert (status, "no server has the name or id" in output) == (2, True)


def test_never_is_said_of_the_whole_count(api, explain):
    api.ledger.write(lambda tx: flavors.add(tx, values.flavor(2, id="f2")))
    full = Reason("memory-full", 2, 1, Outlook.NOT_NOW, "2 MiB", "has 1 MiB free")
    refusal = Refusal(
        message="No valid host was found.",
        detail="",
        cause=full,
        outlook=Outlook.NEVER,
        hosts=1,
        removed={"memory": 1},
        misses=(Miss("a", {"memory": (full,)}),),
    )
    forecast = DryRunResult(hosts=(), ranking=(), refusal=refusal, room=4, room_is_exact=True)
    api.dispatcher.scheduler.dry_run = lambda rehearsal: forecast
    assert "The 5 together can never fit" in explain("--flavor=f2", "--count=5")[1]


def test_a_server_that_waits_with_its_lease_says_so(api, explain):
    server_id = api.member.boot(hints={"start": "best_effort"})
    status, output = explain(server_id)
    assert status == 0
    assert "is waiting with its lease." in _words(output)
    assert "state is pending. No scheduler has decided on it yet." in _words(output)


def test_a_move_that_waits_shows_no_earlier_decision(api, explain):
    moving.add_hosts(api, "a", "b")
    move = moving.moving(api, "a", "b", status=MoveStatus.ACCEPTED, task=Task.MOVE_SCHEDULING)
    boot = {move.server_id: Explanation(at=0, ranking=RANKING)}
    api.ledger.write(lambda tx: placements.store_explanations(tx, boot, ()))
    words = _words(explain(move.server_id)[1])
    assert "to move it to" in words and "The live migration of server" in words
    assert "from a is waiting for a scheduler." in words
    assert "Weigher" not in words


def test_a_decision_names_its_move_even_once_that_is_purged(api, explain):
    occasion = MoveSummary(values.new_id(), MoveKind.COLD, "a")
    decided = Explanation(at=0, ranking=(Candidate("b", {"ram": 1.0}),), move=occasion)
    server_id = _add_server(api, "web", decided, state=State.ACTIVE, host="b")
    assert _words(explain("web")[1]).startswith(
        "The cold migration of server web from a was placed on b at 1970-01-01T00:00:00Z. "
        f"The server is ACTIVE on b, and its id is {server_id}."
    )
