"""Wrong passwords."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from conductor.purge import Purger
from hostler.auth import throttle
from hostler.conf import defaults
from hostler.ledger import schema
from hostler.model import identity
from hostler.model.errors import Unavailable
from hostler.model.identity import FREE_FAILURES_ANYWHERE, FREE_FAILURES_HERE, MOST_WAIT_SECONDS
from tests.support.accounts import (
    TOKENS,
    V3,
    another_conductor,
    new_user,
    password_body,
    stop_clock,
)
from tests.support.api import PROJECT, Client
from tests.support.waiting import at_once, until

HOME, AWAY = "192.0.2.1", "198.51.100.7"


def attempt(app, password="guess", name="ann", address=AWAY, headers=None):
    return Client(app, address=address).post(TOKENS, password_body(name, password), headers=headers)


def test_waits_double_up_to_a_bound_on_all_conductors_and_for_any_name(any_api):
    clock, apps = stop_clock(any_api), (any_api.app, another_conductor(any_api))
    new_user(any_api, "ann", PROJECT)
    told = {"ann": [], "nobody": []}
    for name, answers in told.items():
        for turn in range(FREE_FAILURES_HERE + 14):
            answer = attempt(apps[turn % 2], name=name)
            wait = int(answer.headers.get("retry-after", 0))
            answers.append((answer.status, answer.message, wait))
            clock.now += wait
    assert told["ann"] == told["nobody"]
    assert [wait for status, _, wait in told["ann"] if status == 429] == [1, 2, 4, 8, 16, 30, 30]


def test_the_right_password_waits_too_and_then_starts_the_count_afresh(api):
    clock = stop_clock(api)
    new_user(api, "ann", PROJECT)
    for _ in range(2):
        assert {attempt(api.app).status for _ in range(FREE_FAILURES_HERE)} == {401}
        assert attempt(api.app, "secret").status == 429
        clock.now += 1
        assert attempt(api.app, "secret").status == 201


def test_guesses_from_elsewhere_do_not_keep_the_user_out(api):
    clock = stop_clock(api)
    new_user(api, "ann", PROJECT)  # she logs in from HOME
    for _ in range(FREE_FAILURES_HERE):
        attempt(api.app)
    assert attempt(api.app, "secret", address="192.0.2.2").status == 201
    for number in range(FREE_FAILURES_ANYWHERE - FREE_FAILURES_HERE):
        assert attempt(api.app, address=f"203.0.113.{number}").status == 401
    assert attempt(api.app, "secret", address="192.0.2.3").status == 429
    assert attempt(api.app, "secret", address=HOME).status == 201
    clock.now += MOST_WAIT_SECONDS
    assert attempt(api.app, "secret", address="192.0.2.3").status == 201


def test_parallel_guesses_gain_nothing(api):
    stop_clock(api)
    statuses = at_once(lambda _: attempt(api.app).status, range(16))
    assert (statuses.count(401), set(statuses)) == (FREE_FAILURES_HERE, {401, 429})


def test_a_token_does_not_speed_up_guessing_its_password(api):
    stop_clock(api)
    body = {"user": {"original_password": "guess", "password": "new"}}
    answers = [api.member.post(f"{V3}/users/member-id/password", body) for _ in range(6)]
    assert [answer.status for answer in answers] == [401] * FREE_FAILURES_HERE + [429]


def test_old_failures_are_forgotten_and_removed(api):
    clock = stop_clock(api)
    for name in ["ann"] * FREE_FAILURES_HERE + ["bob"]:
        attempt(api.app, name=name)
    clock.now += identity.FAILURES_KEPT_SECONDS + 1
    assert [attempt(api.app).status for _ in range(2)] == [401, 401]
    Purger(defaults(), api.ledger).purge()
    with api.ledger.read() as db:
        assert [row.failures for row in db.execute(schema.login_attempts.select())] == [2, 2]


@pytest.mark.parametrize(
    ("peer", "forwarded", "client"),
    [
        (AWAY, HOME, AWAY),
        ("10.0.0.1", f"{HOME}, {AWAY}, 10.0.0.2", AWAY),
        ("::ffff:10.0.0.1", AWAY, AWAY),
        ("10.0.0.1", f"{HOME}, rubbish", "10.0.0.1"),
        ("10.0.0.1", None, "10.0.0.1"),
        ("2001:db8::1:2", None, "2001:db8::/64"),
    ],
)
def test_only_a_trusted_proxy_names_the_client(make_api, caplog, peer, forwarded, client):
    api = make_api(identity={"trusted_proxies": "10.0.0.0/24"})
    attempt(api.app, address=peer, headers={"X-Forwarded-For": forwarded})
    assert caplog.messages[-1].endswith(f"failed from {client}")


def test_one_password_is_checked_at_a_time_and_a_flood_fills_only_its_own_queue(
    ledger, monkeypatch
):
    monkeypatch.setattr(throttle, "MOST_WAITING", 4)
    gate, release, checked = throttle.LoginThrottle(ledger), threading.Event(), []

    def log_in(address):
        return gate.attempt("ann", address, lambda: checked.append(address) or release.wait(30))

    def waiting(address):
        return address in gate._queues and gate._queues[address].length

    with ThreadPoolExecutor(5) as pool:
        flood = [pool.submit(log_in, AWAY) for _ in range(4)]
        until(lambda: checked and waiting(AWAY) == 4, "a full queue")
        user = pool.submit(log_in, HOME)
        until(lambda: waiting(HOME), "the user to queue")
        with pytest.raises(throttle.Throttled, match="waiting"):
            log_in(AWAY)
        assert checked == [AWAY]
        release.set()
    assert all(future.result() for future in [*flood, user])
    assert not gate._queues


def test_a_full_disk_keeps_no_user_from_logging_in_and_gives_a_guesser_one_try(api, monkeypatch):
    def writing():
        raise Unavailable("its disk is full")

    new_user(api, "ann", PROJECT)
    with monkeypatch.context() as full:
        full.setattr(api.ledger.database, "writing", writing)
        assert attempt(api.app, "secret").status == 201  # from a new address, which is noted
        assert attempt(api.app).status == 503
        assert attempt(api.app, "secret").status == 503
    assert attempt(api.app, "secret").status == 201
