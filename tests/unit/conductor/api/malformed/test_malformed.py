"""Every route's valid request from answers.txt, broken in every place that it has.

HOSTLER_TEST_MALFORMED=N tries N bad values in each place, on every database. 1000 is all of them.
"""

import json
import logging
import os
from collections import Counter
from random import Random
from string import Formatter, Template
from urllib.parse import parse_qsl

import pytest

from conductor.api.framework.query import Query
from hostler.auth.tokens import TRUST_SECONDS
from hostler.model.plans import Proposal
from hostler.rpc.bus import NoReply
from tests.support.accounts import CHEAP_HASHES, password_body
from tests.support.values import DIAGNOSTICS
from tests.unit.conductor.api.malformed.breaking import Breaker, Request
from tests.unit.conductor.api.malformed.witness import Witness
from tests.unit.conductor.api.walk import resources
from tests.unit.conductor.api.walk.test_walk import ANSWERS, ROUTES

SHARE = int(os.environ.get("HOSTLER_TEST_MALFORMED") or 0)
# A wrong password is refused, and counted.
WRITTEN_BY_REFUSALS = {401: {"login_attempts"}}
MORE_BODIES = {
    "POST /identity/v3/auth/tokens": [password_body("member", "secret", resources.PROJECT)],
    "PATCH /image/v2/images/{image_id}": [
        [{"op": "add", "path": f"/{name}", "value": value}]
        for name, value in (("colour", "red"), ("min_ram", 1), ("tags", ["a"]), ("owner", "a"))
    ],
}


def valid_requests(name, service, route, names):
    extras = ANSWERS[name][1]
    body, query, headers, given = route.action and {route.action: None}, [], {}, dict(names)
    for extra in (Template(text).substitute(names) for text in extras):
        if extra[0] in "{[":
            body = json.loads(extra)
        elif extra[0] == "?":
            query = parse_qsl(extra[1:])
        elif ": " in extra:
            headers.update([extra.split(": ")])
        else:
            given.update([extra.split("=")])
    path = service.prefix + route.path
    parameters = {key: given[key] for _, key, *_ in Formatter().parse(path) if key}
    for each in (body, *MORE_BODIES.get(name, ())):
        yield Request(route.method, path, parameters, query, headers, each, route.until)


class Spy:
    """Learns which headers and query parameters a route reads, so that no list goes stale."""

    def __init__(self, app, monkeypatch):
        self._app, self.headers, self.parameters = app, set(), set()
        for getter in ("text", "texts", "flag", "integer", "time"):
            monkeypatch.setattr(Query, getter, self._noting(getattr(Query, getter)))

    def __call__(self, environ, start):
        headers = self.headers

        class Environ(dict):
            def get(self, key, default=None):
                if key.startswith("HTTP_"):
                    headers.add(key.removeprefix("HTTP_").replace("_", "-").title())
                return super().get(key, default)

        return self._app(Environ(environ), start)

    def _noting(self, getter):
        def get(query, name, *arguments, **options):
            self.parameters.add(name)
            return getter(query, name, *arguments, **options)

        return get


class Trial:
    def __init__(self, api, folder, monkeypatch, caplog, share):
        self._api, self._caplog, self._share = api, caplog, share
        self._names = resources.furnish(api)
        self._witness = Witness(api.ledger, folder / "images")
        self._spy = api.admin.app = api.member.app = Spy(api.app, monkeypatch)
        self.wrong, self.statuses = [], Counter()

    def run(self, name, service, route):
        self._api.cloud.now += TRUST_SECONDS  # a token that an undone request ended is good again
        statuses = ANSWERS[name][0]
        caller = "member" if statuses["member"] < 400 <= statuses["admin"] else "admin"
        client, usual = getattr(self._api, caller), statuses[caller]
        self._random = Random(f"{SHARE} {name}")
        self._readers = self._readers_for(service, route)
        for valid in valid_requests(name, service, route, self._names):
            self._spy.headers.clear()
            self._spy.parameters.clear()
            if (status := self._try(name, client, valid, usual)) != usual:
                self.wrong.append(f"{name}: the valid request got {status}")
            for what, request in self._broken(valid, service, route):
                self._try(f"{name}, {what}", client, request, usual)

    def finish(self):
        if changed := self._witness.changes(thorough=True):
            self.wrong.append(f"{changed} changed unseen")

    def _broken(self, valid, service, route):
        breaker = Breaker(self._random, self._share)
        parameters = self._spy.parameters | route.parameters(route.until)
        headers = self._spy.headers | {"Host", "Content-Length", "Content-Type"}
        yield from breaker.paths(valid)
        yield from breaker.queries(valid, sorted(parameters))
        yield from breaker.headers(valid, sorted(headers))
        yield from breaker.documents(valid)
        if valid.body is not None:
            yield from breaker.fields(valid, route.schema(route.until) or {})
        if service.microversioned:
            yield from breaker.versions(valid, range(1, 97))
            # Older microversions have fields of their own.
            older = valid._replace(version=self._random.randint(route.since, route.until))
            if self._share and route.schema(older.version) != route.schema(route.until):
                yield from breaker.fields(older, route.schema(older.version) or {})

    def _try(self, what, client, request, usual):
        reply = self._send(what, client, request, usual)
        if changed := self._witness.changes():
            if reply.status < 400:
                # What was stored must not break those who read it.
                for name, reader in self._random.sample(self._readers, min(2, len(self._readers))):
                    self._send(f"{name} after {what}", client, reader, ANSWERS[name][0]["admin"])
                changed |= self._witness.changes()  # a list of groups makes the default one
            elif changed - WRITTEN_BY_REFUSALS.get(reply.status, set()):
                self.wrong.append(f"{what}: got {reply.status}, and changed {changed}")
            self._witness.undo(changed)
        return reply.status

    def _send(self, what, client, request, usual):
        reply = request.send(client)
        self.statuses[reply.status] += 1
        loud = [r for r in self._caplog.records if r.exc_info or r.levelno >= logging.ERROR]
        if loud or (reply.status >= 500 and reply.status not in (501, usual)):
            causes = [repr(record.exc_info or record.getMessage())[:300] for record in loud]
            self.wrong.append(f"{what}: got {reply.status} {causes}")
        elif reply.status >= 400 and request.method != "HEAD" and not reply.message:
            self.wrong.append(f"{what}: got {reply.status} with no message")
        self._caplog.clear()
        return reply

    def _readers_for(self, service, route):
        return [
            (name, next(valid_requests(name, service, other, self._names)))
            for name, its_service, other in ROUTES
            if its_service is service and other.method == "GET" and _kind(other) == _kind(route)
        ]


def _kind(route):
    versions = ("", "v2", "v2.0", "v3")
    return next((part for part in route.path.split("/") if part not in versions), "")


@pytest.mark.timeout(7200 if SHARE else 300)
def test_no_malformed_request_fails_or_leaves_a_trace(
    make_api, any_ledger, tmp_path, monkeypatch, caplog
):
    def no_scheduler(*_):
        raise NoReply("no scheduler")

    monkeypatch.setattr(*CHEAP_HASHES)
    api = make_api(any_ledger, **resources.SETTINGS)
    api.dispatcher.scheduler.dry_run = no_scheduler
    api.dispatcher.scheduler.propose = lambda _: Proposal()
    api.dispatcher.agents.console_log = lambda *_: "login:"
    api.dispatcher.agents.diagnostics = lambda *_: DIAGNOSTICS
    api.cloud.request_seconds = 0  # or the tokens would expire in a long run
    on_sqlite = any_ledger.database.engine.dialect.name == "sqlite"
    trial = Trial(api, tmp_path, monkeypatch, caplog, SHARE or int(on_sqlite))
    for name, service, route in ROUTES:
        trial.run(name, service, route)
    trial.finish()
    print(f"{trial.statuses.total()} requests: {sorted(trial.statuses.items())}")
    assert not trial.wrong, "\n".join(trial.wrong)
