"""Every route, as each kind of caller, against answers.txt."""

import fnmatch
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from string import Template

import pytest

from conductor import policy
from conductor.api.framework.middleware import instrumented
from conductor.api.routes import APIS
from hostler.model.plans import Proposal
from hostler.rpc.bus import NoReply
from hostler.runtime import health
from tests.support import values
from tests.support.accounts import CHEAP_HASHES
from tests.support.manual import forget_commits
from tests.unit.conductor.api.walk import resources

CALLERS = ("nobody", "reader", "member", "stranger", "admin")
ROUTES = [
    (f"{route.method} {service.prefix}{route.path} {route.action or ''}".strip(), service, route)
    for service in APIS
    for route in service.routes
]
NAMES = [name for name, *_ in ROUTES]


def read_answers():
    """By route: the status for each caller, and the rest of the request."""
    answers, prefix = {}, ""
    for line in Path(__file__).with_name("answers.txt").read_text().splitlines():
        if line.startswith("["):
            prefix = line.strip("[]")
        elif line[:1].isdigit():
            head, *rest = line.split(" | ")
            *statuses, method, path = head.split(maxsplit=len(CALLERS) + 1)
            name = f"{method} {prefix}{path}".removesuffix("/")
            for each in fnmatch.filter(NAMES, name) if "*" in name else [name]:
                answers[each] = dict(zip(CALLERS, map(int, statuses), strict=True)), rest
    return answers


ANSWERS = read_answers()


def send(client, service, route, extras, names):
    body, query, headers, parameters = route.action and {route.action: None}, "", {}, dict(names)
    for extra in (Template(text).substitute(names) for text in extras):
        if extra[0] in "{[":
            body = json.loads(extra)
        elif extra[0] == "?":
            query = extra
        elif ": " in extra:
            headers.update([extra.split(": ")])
        else:
            parameters.update([extra.split("=")])
    path = (service.prefix + route.path).format_map(parameters) + query
    return client.request(route.method, path, body, version=f"2.{route.until}", headers=headers)


class Checkpoint:
    """The ledger and the image store as they were, so that each request meets the same cloud."""

    def __init__(self, ledger, folder):
        self._ledger = ledger
        self._store, self._copy = folder / "images", folder / "images.before"
        shutil.copytree(self._store, self._copy)
        self._live, self._saved = sqlite3.connect(ledger.database.path), sqlite3.connect(":memory:")
        self._live.execute("PRAGMA synchronous = OFF")
        self._live.backup(self._saved)
        self._version = self._present_version()

    def restore(self):
        """Gives whether anything had been written."""
        if self._present_version() == self._version:
            return False
        self._saved.backup(self._live)
        forget_commits(self._ledger)
        shutil.copytree(self._copy, self._store, dirs_exist_ok=True)
        self._version = self._present_version()
        return True

    def close(self):
        self._live.close()
        self._saved.close()

    def _present_version(self):
        return self._live.execute("PRAGMA data_version").fetchone()


@pytest.fixture
def api(make_api, monkeypatch):
    def no_scheduler(_request):
        raise NoReply("no scheduler")

    monkeypatch.setattr(*CHEAP_HASHES)
    api = make_api(**resources.SETTINGS)
    api.dispatcher.scheduler.dry_run = no_scheduler
    api.dispatcher.scheduler.propose = lambda _: Proposal()
    api.dispatcher.agents.console_log = lambda *_: "login:"
    api.dispatcher.agents.diagnostics = lambda *_: values.DIAGNOSTICS
    return api


def test_every_route_has_a_rule_and_a_line_of_answers():
    assert [name for name, _, route in ROUTES if route.rule not in policy.DEFAULTS] == []
    assert set(NAMES) == ANSWERS.keys(), "answers.txt needs a line for each"


def test_every_route_answers_each_caller_as_it_should(api, tmp_path):
    names, wrong = resources.furnish(api), []
    private = [
        names[name] for name in ("server_id", "group_id", "lease_id", "image_id", "flavor_id")
    ]
    with closing(Checkpoint(api.ledger, tmp_path)) as checkpoint:
        for name, service, route in ROUTES:
            statuses, extras = ANSWERS.get(name, ({}, ()))
            for caller, expected in statuses.items():
                reply = send(getattr(api, caller), service, route, extras, names)
                wrote, served = checkpoint.restore(), reply.status < 400
                if reply.status != expected:
                    wrong.append(f"{name} as {caller}: {reply.status} {reply.json}")
                if wrote and (not served or caller in ("nobody", "reader")):
                    wrong.append(f"{name} as {caller} changed the ledger")
                outsider = caller in ("nobody", "stranger")
                if served and outsider and any(each in str(reply.json) for each in private):
                    wrong.append(f"{name} as {caller} shows another project's things")
    assert not wrong, "\n".join(wrong)


def test_the_health_check_is_open_to_all(api, monkeypatch):
    """It is served in front of the route tables."""
    monkeypatch.setattr(health, "failing", list)

    def at_the_root(environ, start):
        return instrumented(api.app)(environ | {"PATH_INFO": "/healthcheck"}, start)

    for caller in CALLERS:
        client = getattr(api, caller)
        client.app = at_the_root
        assert client.get("", expect=200).json == {"healthy": True, "failing": []}
