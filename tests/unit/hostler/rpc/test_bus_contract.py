"""What every transport promises."""

import logging
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from hostler.conf import defaults
from hostler.model.errors import Conflict, Invalid, Unavailable
from hostler.rpc import oslo_bus
from hostler.rpc.bus import Address, BrokerUnavailable, NoReply, RemoteFailure
from hostler.rpc.drivers.envelopes import MAX_MESSAGE_BYTES
from tests.support.private_servers import relays

WORK = Address("work", "1.2")
PATIENCE = 30
ECHO = {"echo": lambda arguments: arguments}


@pytest.fixture(params=relays.TRANSPORTS)
def connect(request, patient_sends):
    with relays.transport_url(request.param) as url, ExitStack() as stack:

        def connect(pool_size=None, prefix_suffix=""):
            conf = defaults()
            if pool_size:
                conf.set_override("executor_thread_pool_size", pool_size)
            full_url = (url if "?" in url else f"{url}?prefix=cloud") + prefix_suffix
            return stack.enter_context(closing(oslo_bus.connect(conf, full_url)))

        yield connect


@pytest.fixture
def bus(connect):
    return connect()


def collect(bus, address=WORK):
    inbox = queue.SimpleQueue()
    bus.listen(address, {"note": inbox.put})
    return inbox


def take(inbox, count):
    return [inbox.get(timeout=PATIENCE) for _ in range(count)]


def test_json_values_survive_a_cast_and_a_call(connect):
    arguments = {"method": "é\0\r\n", "ctxt": [1, 2.5, None], "self": {"big": "x" * 300_000}}
    inbox = queue.SimpleQueue()
    connect().listen(WORK, {"note": inbox.put, **ECHO})
    client = connect()

    client.cast(WORK, "note", arguments)

    assert take(inbox, 1) == [arguments]
    assert client.call(WORK, "echo", arguments, PATIENCE) == arguments


def test_casts_sent_together_arrive_apart(bus):
    elsewhere = WORK._replace(server="other")
    here, there = collect(bus), collect(bus, elsewhere)
    bus.cast_all("note", [(WORK, {"n": 1}), (elsewhere, {"n": 2}), (WORK, {"n": 3})])
    assert sorted(note["n"] for note in take(here, 2)) == [1, 3]
    assert take(there, 1) == [{"n": 2}]


def test_concurrent_calls_each_get_their_own_reply(bus):
    bus.listen(WORK, ECHO)
    with ThreadPoolExecutor(16) as pool:
        replies = pool.map(lambda n: bus.call(WORK, "echo", {"n": n}, PATIENCE), range(200))
    assert [reply["n"] for reply in replies] == list(range(200))


def test_errors_reach_the_caller_and_only_bugs_log_a_traceback(bus, caplog):
    errors = {"busy": NoReply("no ledger"), "no": Conflict("wrong state"), "bug": KeyError("oops")}

    def fail(arguments):
        raise errors[arguments["how"]]

    bus.listen(WORK, {"fail": fail, "odd": lambda _: object()})

    with pytest.raises(Unavailable, match=r"^no ledger$") as raised:
        bus.call(WORK, "fail", {"how": "busy"}, PATIENCE)
    assert raised.type is Unavailable
    with pytest.raises(RemoteFailure, match="wrong state"):
        bus.call(WORK, "fail", {"how": "no"}, PATIENCE)
    with pytest.raises(RemoteFailure, match="no method absent"):
        bus.call(WORK, "absent", {}, PATIENCE)
    with pytest.raises(RemoteFailure, match="cannot be written as JSON"):
        bus.call(WORK, "odd", {}, PATIENCE)
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]

    with pytest.raises(RemoteFailure, match=r"KeyError.*oops"):
        bus.call(WORK, "fail", {"how": "bug"}, PATIENCE)
    assert [record.exc_info[0] for record in caplog.records if record.exc_info] == [KeyError]


def test_a_service_of_another_release_is_refused(bus):
    bus.listen(WORK, ECHO)
    for version in "1.0", "1.3", "2.0", "0.2":
        with pytest.raises(RemoteFailure, match=f"version 1.2, not {version}.*different releases"):
            bus.call(WORK._replace(version=version), "echo", {}, PATIENCE)


def test_each_server_topic_and_prefix_has_its_own_queue(connect):
    bus = connect()
    servers = [None, "a", "../a b", "x" * 255, "x" * 254 + "y"]
    routes = [(bus, WORK._replace(server=server)) for server in servers]
    routes += [(bus, Address("work@a", "1.2")), (connect(prefix_suffix="2"), WORK)]
    inboxes = [collect(*route) for route in routes]

    for number, (sender, address) in enumerate(routes):
        for _ in range(5):
            sender.cast(address, "note", {"to": number})

    for number, inbox in enumerate(inboxes):
        assert take(inbox, 5) == [{"to": number}] * 5


def test_listeners_share_thousands_of_messages_and_none_is_lost_or_repeated(connect):
    inbox, all_at_work = queue.SimpleQueue(), threading.Barrier(3)

    def listen():
        first = threading.Lock()

        def note(arguments):
            if first.acquire(blocking=False):
                all_at_work.wait(PATIENCE)
            inbox.put(arguments["n"])

        return connect(pool_size=1).listen(WORK, {"note": note})

    listeners, sender = [listen() for _ in range(3)], connect()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: sender.cast(WORK, "note", {"n": n}), range(3000)))

    assert sorted(take(inbox, 3000)) == list(range(3000))
    for listener in listeners:
        listener.stop()
    assert inbox.empty()


def test_casts_wait_in_order_for_a_late_listener(connect):
    sender = connect()
    for n in range(100):
        sender.cast(WORK, "note", {"n": n})
    sender.close()

    assert take(collect(connect(pool_size=1)), 100) == [{"n": n} for n in range(100)]


def test_a_call_times_out_and_its_late_reply_goes_to_nobody(bus):
    bus.cast(WORK, "echo", {"n": 0})
    with pytest.raises(NoReply, match=r"work did not answer echo in 0\.5 s"):
        bus.call(WORK, "echo", {"n": 1}, 0.5)
    bus.listen(WORK, ECHO)
    assert bus.call(WORK, "echo", {"n": 2}, PATIENCE) == {"n": 2}


def test_256_handlers_run_at_once(bus):
    everyone = threading.Barrier(257)
    bus.listen(WORK, {"wait": lambda _: everyone.wait(PATIENCE)})
    for _ in range(256):
        bus.cast(WORK, "wait", {})
    everyone.wait(PATIENCE)
    assert not everyone.broken


def test_a_busy_listener_leaves_the_queue_to_others_and_stop_waits_for_it(connect):
    started, finished, release = queue.SimpleQueue(), [], threading.Event()

    def note(arguments):
        started.put(arguments)
        release.wait(PATIENCE)
        finished.append(arguments)

    bus = connect(pool_size=4)
    for n in range(300):
        bus.cast(WORK, "note", {"n": n})
    busy = bus.listen(WORK, {"note": note})
    take(started, 4)
    with ThreadPoolExecutor(1) as pool:
        stopped = pool.submit(busy.stop)
        try:
            others = take(collect(connect()), 296)
            assert not stopped.done()
        finally:
            release.set()

    assert sorted(arguments["n"] for arguments in finished + others) == list(range(300))


def test_what_cannot_be_sent_is_refused(bus):
    with pytest.raises(Invalid, match="over the limit"):
        bus.cast(WORK, "note", {"big": "x" * MAX_MESSAGE_BYTES})
    with pytest.raises(Invalid, match="JSON"):
        bus.cast(WORK, "note", {"thing": object()})
    bus.close()
    with pytest.raises(BrokerUnavailable, match="closed"):
        bus.cast(WORK, "note", {})
