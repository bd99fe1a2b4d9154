"""`hostler lease`, against a cloud whose answers the test chooses, at 12:00:00 on 2030-01-31."""

import io
import json
import sys
import uuid
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from hostler.cli import lease as command
from hostler.cli.client import Client, Refused
from hostler.cli.lease import submission
from hostler.cli.lease.display import seconds_of
from hostler.cli.main import main

CIRROS, DEBIAN, THEIRS, NETWORK, LAB = (str(uuid.UUID(int=n)) for n in range(101, 106))
TEMPLATE = b"CPU=0.4\nMEMORY=1024\nDISK=[IMAGE_ID=7]\nRAW=[DATA=x]\n"


def _at(clock):
    return f"2030-01-31T{clock}:00Z"


def _lease(number, name, state, **fields):
    unset = "start duration started_at ends_at closed_at position expected_start expected_end"
    return (
        dict.fromkeys([*unset.split(), "preempted_at", "reason", "waits_for"])
        | {
            "id": str(uuid.UUID(int=number)),
            "name": name,
            "project_id": "a" * 32,
            "kind": "best-effort",
            "state": state,
            "count": 2,
            "resources": {"cpu": 0.4, "vcpus": 1, "memory_mb": 1024, "disk_gb": 1},
            "preemptible": False,
            "created_at": _at("11:00"),
            "firm": False,
            "at_risk": False,
            "preemptions": 0,
            "servers": ["first-server", "second-server"],
        }
        | fields
    )


def _waiting(number, name, state, start, end, /, **fields):
    times = {"expected_start": _at(start), "expected_end": _at(end), "duration": 3600}
    return _lease(number, name, state, **(times | fields))


BLOCKED = _lease(1, "blocked", "queued", position=3, waits_for="It waits for memory.")
SECOND = _waiting(2, "second", "queued", "15:00", "16:00", position=2)
HEAD = _waiting(3, "head", "queued", "13:00", "14:00", position=1, firm=True)
CLASS = _waiting(4, "class", "reserved", "14:00", "15:00", start=_at("14:00"), firm=True)
RUNNING = _lease(5, "batch", "running", started_at=_at("11:00"), ends_at=_at("13:00"))
ENDED = _lease(6, "batch", "ended", started_at=_at("11:15"), closed_at=_at("11:45"))


class _FakeClient:
    project_id = "a" * 32

    def __init__(self):
        self.leases = [BLOCKED, SECOND, HEAD, CLASS, RUNNING, ENDED]
        self.answer, self.changes = RUNNING, []

    def compute(self, method, path, body=None, marker=None, **query):
        if method != "GET":
            self.changes.append((method, path, body))
            if isinstance(self.answer, Refused):
                raise self.answer
            return {"lease": self.answer}
        if path != "/leases":
            return {"lease": next(each for each in self.leases if path.endswith(each["id"]))}
        shown = [each for each in self.leases if query["all"] or not each["closed_at"]]
        return {"leases": [each for each in shown if each["id"] > (marker or "")][:2]}

    def image(self, method, path, marker):
        images = [
            {"id": CIRROS, "name": "cirros", "visibility": "public", "owner": None},
            {"id": DEBIAN, "name": "debian", "visibility": "private", "owner": self.project_id},
            {"id": THEIRS, "name": "accounts", "visibility": "private", "owner": "b" * 32},
        ]
        return {"images": [] if marker else [each | {"status": "active"} for each in images]}

    def networks(self):
        return [{"id": NETWORK, "label": "private"}, {"id": LAB, "label": "lab"}]


@pytest.fixture
def remote(monkeypatch):
    remote = _FakeClient()
    monkeypatch.setattr(Client, "from_environment", lambda: nullcontext(remote))
    monkeypatch.setattr(command, "time", SimpleNamespace(time=lambda: seconds_of(_at("12:00"))))
    monkeypatch.setattr(submission, "_POLL_SECONDS", 0)
    return remote


@pytest.fixture
def run(remote, monkeypatch):
    """Gives the exit status, output and errors, from an ASCII terminal of 71 columns."""
    monkeypatch.setenv("COLUMNS", "71")

    def run(*arguments, given=TEMPLATE):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(given)))
            patch.setattr(sys, "stdout", out := io.TextIOWrapper(io.BytesIO(), "ascii"))
            patch.setattr(sys, "stderr", errors := io.StringIO())
            return main(["lease", *arguments]), out.buffer.getvalue().decode(), errors.getvalue()

    return run


def _lines(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def test_a_count_makes_one_lease_and_warnings_go_both_ways(run, remote, tmp_path):
    (path := tmp_path / "web.one").write_bytes(TEMPLATE)
    status, out, errors = run("submit", str(path), "--count", "3", "--image", "debian", "--json")
    ((_, _, body),) = remote.changes
    assert (status, body["lease"]["count"], body["lease"]["image"]) == (0, 3, DEBIAN)
    assert body["lease"]["name"] == "web"  # after its file, since it has no NAME
    answer = json.loads(out)
    assert (answer["lease"], answer["reason"]) == (RUNNING, None)
    assert any("RAW" in warning for warning in answer["warnings"])
    assert errors.splitlines() == [f"hostler: warning: {each}" for each in answer["warnings"]]


def test_a_network_s_number_needs_the_flag(run, remote):
    given = TEMPLATE + b"NIC=[NETWORK_ID=3]"
    assert run("submit", "-", "--image", "cirros", given=given)[0] == 2
    assert run("submit", "-", "--image", "cirros", "--network", "private", given=given)[0] == 0
    assert [body["lease"]["networks"] for _, _, body in remote.changes] == [[NETWORK]]


@pytest.mark.parametrize(
    ("code", "reason"), [(409, "No host has the memory."), (403, "Quota exceeded for ram: 1.")]
)
def test_a_refusal_exits_with_1_and_its_reason(run, remote, code, reason):
    remote.answer = Refused(code, f"{reason} (HTTP {code})")
    status, out, errors = run("submit", "-", "--image", "cirros")
    assert (status, out) == (1, "")
    assert errors.endswith(f"hostler: the lease was refused: {reason}\n")
    status, out, _ = run("submit", "-", "--image", "cirros", "--json")
    assert (status, json.loads(out)["lease"], json.loads(out)["reason"]) == (1, None, reason)


@pytest.mark.parametrize("code", [400, 403, 503])
def test_an_error_is_not_a_refusal(run, remote, code):
    remote.answer = Refused(code, "No.")
    assert run("submit", "-", "--image", "cirros", "--json")[:2] == (2, "")


@pytest.mark.parametrize(
    ("state", "status", "words"),
    [("queued", 0, "is queued"), ("refused", 1, "No room."), ("pending", 2, "until you cancel it")],
)
def test_submit_waits_for_a_late_decision(run, remote, monkeypatch, state, status, words):
    remote.answer = _lease(9, "late", "pending")
    remote.leases = [_lease(9, "late", state, reason="No room.")]
    if state == "pending":
        monkeypatch.setattr(submission, "_DECISION_TIMEOUT", 0)
    found, out, errors = run("submit", "-", "--image", "cirros")
    assert found == status
    assert words in out + errors


@pytest.mark.parametrize(
    ("arguments", "given", "words"),
    [
        (["submit", "-"], b"CPU=1\nDISK=[ A=1,, ]", "line 2, column 12"),
        (["submit", "/dev/zero"], b"", "/dev/zero: "),
        (["submit", "/"], b"", "cannot read /: Is a directory"),
        (["submit", "-", "--count", "0"], TEMPLATE, "--count must be at least 1"),
        (["submit", "-", "--image", "fedora"], TEMPLATE, "fedora"),
        (["submit", "-"], TEMPLATE, "Give --image: 'cirros' or 'debian'."),
        (["submit", "-"], b"MEMORY=1 DISK=[IMAGE=debain]", "did you mean 'debian'?"),
        # As an admin, whose listing has another project's private image.
        (["submit", "-"], b"MEMORY=1 DISK=[IMAGE=accounts]", "can use 'cirros' or 'debian'."),
        (["submit", "-", "--image", THEIRS], TEMPLATE, "no image has"),
        (["timeline", "--span", "soon"], b"", "--span: "),
        (["cancel", "../servers/x"], b"", "no lease has the name or id ../servers/x"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(run, remote, arguments, given, words):
    status, out, errors = run(*arguments, given=given)
    assert (status, out, remote.changes) == (2, "", [])
    (line,) = errors.splitlines()
    assert words in line


def test_the_list_has_every_page_in_order_with_places_and_starts(run):
    assert _lines(run("list", "--all")[1]) == [
        "Name State VMs Place Start (UTC) End ID",
        f"batch ended 2 - 11:15:00 11:45:00 {ENDED['id']}",
        f"batch running 2 - 11:00:00 13:00:00 {RUNNING['id']}",
        f"class reserved 2 - 14:00:00 15:00:00 {CLASS['id']}",
        f"head queued 2 1 13:00:00 14:00:00 {HEAD['id']}",
        f"second queued 2 2 ~15:00:00 ~16:00:00 {SECOND['id']}",
        f"blocked queued 2 3 unknown none {BLOCKED['id']}",
        "~ marks an estimate.",
    ]
    listed = json.loads(run("list", "--json")[1])
    assert listed == {"leases": [RUNNING, CLASS, HEAD, SECOND, BLOCKED]}


def test_show_says_what_a_lease_waits_for(run):
    assert _lines(run("show", "blocked")[1]) == [
        "Lease blocked is queued, number 3 in line.",
        "It waits for memory.",
        f"ID {BLOCKED['id']}",
        "Kind best-effort",
        "Size 2 x (0.4 CPU, 1 vCPU, 1,024 MiB, 1 GiB of disk)",
        "Duration unlimited",
        "Submitted 2030-01-31 11:00:00 UTC",
        "Servers first-server",
        "second-server",
    ]
    assert "Expected start 2030-01-31 15:00:00 UTC" in _lines(run("show", "second")[1])
    assert json.loads(run("show", ENDED["id"], "--json")[1]) == {"lease": ENDED}


def test_a_reservation_at_risk_says_so_everywhere(run, remote):
    remote.leases = [CLASS | {"at_risk": True, "firm": False, "reason": "Its host is down."}]
    shown = _lines(run("show", "class")[1])
    assert shown[:2] == ["Lease class is reserved, but at risk.", "Its host is down."]
    assert "class at risk" in _lines(run("list")[1])[1]
    assert _lines(run("timeline")[1])[1] == f"class at risk 2 {'.' * 30}{'~' * 16}"


def test_a_name_means_the_open_lease_and_never_one_of_several(run, remote):
    assert run("cancel", "batch")[0] == 0
    remote.leases.append(_lease(7, "batch", "queued"))
    status, _, errors = run("cancel", "batch")
    assert (status, remote.changes) == (2, [("DELETE", f"/leases/{RUNNING['id']}", None)])
    assert "2 leases are named batch" in errors


def test_the_timeline_is_drawn_to_scale(run):
    assert run("timeline", "--span", "04:00:00")[1].splitlines() == [
        "Name     State       VMs  |12:00:00   |13:05:27   |14:10:54",
        "batch    running       2  ###########",
        "class    reserved      2  ......................===========",
        "head     queued        2  ...........===========",
        "second   queued        2  .................................~~~~~~~~~~~",
        "blocked  queued        2  ............................................>",
        "# running  = booked  ~ expected  . waiting  > goes on",
        "It spans 04:00:00 from 2030-01-31 12:00:00 UTC.",
    ]


def test_a_short_run_shows_on_a_long_timeline(run):
    rows = _lines(run("timeline", "--all", "--span", "1000:00:00")[1])
    assert rows[1:4] == ["batch ended 2 #", "batch running 2 #", "class reserved 2 ="]


def test_the_timelines_json_ends_a_run_where_it_makes_way(run, remote):
    remote.leases = [RUNNING | {"started_at": _at("11:30"), "preempted_at": _at("12:30")}]
    answer = json.loads(run("timeline", "--json")[1])
    assert (answer["start"], answer["end"]) == (_at("12:00"), _at("12:30"))
    assert answer["leases"][0]["stretches"] == [
        {"kind": "waiting", "start": _at("11:00"), "end": _at("11:30")},
        {"kind": "running", "start": _at("11:30"), "end": _at("12:30")},
    ]


@pytest.mark.parametrize("arguments", [["list"], ["timeline"], ["show", BLOCKED["id"]]])
def test_users_text_cannot_steer_the_terminal(run, remote, arguments):
    remote.leases = [BLOCKED | {"name": "[red]\x1b[2J\n", "waits_for": "\x1b[2J"}]
    out = run(*arguments)[1]
    assert r"[red]\x1b[2J\n" in out
    assert "\x1b" not in out


@pytest.mark.parametrize("action", ["list", "timeline"])
def test_no_leases(run, remote, action):
    remote.leases = []
    assert run(action) == (0, "There are no leases.\n", "")
    assert json.loads(run(action, "--json")[1])["leases"] == []
