"""One project's requests wait for each other, and for no other project's."""

import io
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from conductor.identity import accounts
from hostler.auth import throttle
from hostler.ledger import flavors
from hostler.runtime import fair_semaphore
from tests.support import values
from tests.support.waiting import until


@pytest.fixture
def queued(monkeypatch):
    """Counts the requests that wait for a turn."""
    found = []

    class Counted(fair_semaphore.FairSemaphore):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            found.append(self)

    for module in ("conductor.api.framework.limiter", "conductor.context"):
        monkeypatch.setattr(f"{module}.FairSemaphore", Counted)
    monkeypatch.setattr(fair_semaphore, "MOST_WAITING", 3)
    return lambda: sum(len(queue) for each in found for queue in list(each._queues.values()))


def unread(api, client, path):
    """A reply as the server holds it while its client reads nothing."""
    environ = {
        "REQUEST_METHOD": "GET",
        "PATH_INFO": path,
        "QUERY_STRING": "",
        "HTTP_HOST": "cloud.test",
        "HTTP_X_AUTH_TOKEN": client.token,
        "HTTP_OPENSTACK_API_VERSION": "compute 2.96",
        "wsgi.input": io.BytesIO(),
        "wsgi.errors": io.StringIO(),
        "wsgi.url_scheme": "http",
    }
    return api.app(environ, lambda *_: None)


def test_past_its_share_a_project_waits_and_then_is_refused(queued, api, monkeypatch):
    release, running, find = threading.Event(), [], flavors.page

    def slowly(db, search, *rest):
        if search.usable_by == api.member.project_id:
            running.append(None)
            assert release.wait(30)
        return find(db, search, *rest)

    monkeypatch.setattr(flavors, "page", slowly)
    with ThreadPoolExecutor(7) as pool:
        try:
            flood = [pool.submit(api.member.get, "/flavors") for _ in range(7)]
            until(lambda: len(running) + queued() == 7, "all to arrive")
            assert len(running) == 4
            refusal = api.reader.get("/flavors", expect=429)
            assert "3 requests of this project" in refusal.message
            assert "retry-after" in refusal.headers
            api.stranger.get("/flavors", expect=200)
            api.member.get(f"/servers/{api.member.boot()}", expect=200)
        finally:
            release.set()
    assert [each.result().status for each in flood] == [200] * 7


def test_unread_replies_count_until_their_connections_close(queued, api):
    with api.ledger.transaction() as tx:
        for n in range(70):
            flavors.add(tx, values.flavor(id=f"f{n}", name=f"f{n}", description="x" * 65_000))
    replies = [unread(api, api.member, "/compute/v2.1/flavors") for _ in range(17)]
    with ThreadPoolExecutor(1) as pool:
        try:
            late = pool.submit(api.member.get, "/flavors")
            until(queued, "the next list to wait")
            api.stranger.get("/flavors", expect=200)
            assert not late.done()
        finally:
            for reply in replies:
                reply.close()
    assert late.result().status == 200


def test_a_refused_request_gives_its_turn_back(api):
    for _ in range(20):
        api.member.get("/flavors?limit=x", expect=400)


def test_one_users_logins_do_not_fill_the_queue_of_their_address(queued, api, monkeypatch):
    release, checked = threading.Event(), []

    def verify(password, _stored):
        checked.append(password)
        return release.wait(30)

    def log_in(name):
        user = {"id": f"{name}-id", "password": name}
        body = {"auth": {"identity": {"methods": ["password"], "password": {"user": user}}}}
        return api.nobody.post("/identity/v3/auth/tokens", body, expect=201)

    asked, admit = [], throttle.LoginThrottle._turn
    monkeypatch.setattr(throttle.LoginThrottle, "_turn", lambda *a: asked.append(None) or admit(*a))
    monkeypatch.setattr(accounts, "verify_password", verify)
    with ThreadPoolExecutor(6) as pool:
        try:
            logins = [pool.submit(log_in, "member") for _ in range(5)]
            until(lambda: len(asked) + queued() == 5, "the flood to arrive")
            assert len(asked) == 2
            logins.append(pool.submit(log_in, "stranger"))
            until(lambda: len(asked) == 3, "the other user to go ahead of the flood")
        finally:
            release.set()
    assert all(each.result() for each in logins)
