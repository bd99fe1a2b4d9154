"""What one host's key, and full use of the broker, do not allow."""

import json
import os
import time
from contextlib import closing
from unittest.mock import Mock

import pytest

from hostler.auth import keys, message_keys
from hostler.auth.message_keys import AgentKeys, ControllerKeys
from hostler.cli.keys import COPY_SECONDS
from hostler.cli.main import main
from hostler.conf import defaults
from hostler.model.errors import ConfigError, Conflict, Invalid, Unavailable
from hostler.model.guests import (
    HeartbeatReply,
    Operation,
    OwnershipRequest,
    PowerReport,
    ResyncReport,
    ServerCommand,
    ServerResult,
)
from hostler.model.tasks import Progress, ResultStatus
from hostler.rpc import agent, conductor, oslo_bus, scheduler, sealed_bus
from hostler.rpc.bus import Dropped, Refused, RemoteFailure, Repeated
from hostler.rpc.sealed_bus import SealedBus
from tests.support import values

DESTROY = ServerCommand(
    host="b", server_id="secret", generation=9, operation=Operation.DESTROY, request_id="r"
)
ABOUT = {
    "register": lambda c, host: c.register(values.registration(host, "a", values.inventory())),
    "acquire_hosts": lambda c, host: c.acquire_hosts(OwnershipRequest("a", "i", ("a", host))),
    "heartbeat": lambda c, host: c.heartbeat(host, "i"),
    "report_result": lambda c, host: c.report_result(
        ServerResult(host=host, server_id="s", generation=1, status=ResultStatus.DONE, power=None)
    ),
    "report_progress": lambda c, host: c.report_progress(
        [Progress("a", "s", 1), Progress(host, "s", 1)]
    ),
    "report_power": lambda c, host: c.report_power(host, PowerReport("s", None, 1)),
    "resync": lambda c, host: c.resync([ResyncReport("a"), ResyncReport(host)]),
    "check_group": lambda c, host: c.check_group(host, "s", 1),
}


class Broker:
    """Delivers at once, unless it is holding, and keeps a copy of all that passes."""

    def __init__(self):
        self.handlers, self.sent, self.replies, self.holding = {}, [], [], False

    def listen(self, address, handlers):
        self.handlers[address] = handlers

    def deliver(self, address, method, message):
        return self.handlers[address][method](json.loads(json.dumps(message)))

    def cast(self, *message):
        self.sent.append(message)
        if not self.holding:
            self.deliver(*message)

    def cast_all(self, method, messages):
        for address, message in messages:
            self.cast(address, method, message)

    def call(self, address, method, message, timeout):
        self.sent.append((address, method, message))
        try:
            self.replies.append(self.deliver(address, method, message))
        except Dropped as error:
            raise RemoteFailure(str(error)) from None
        return self.replies[-1]


class Site:
    """A conductor, and the agent of the host b."""

    def __init__(self, folder, capsys):
        self.folder, self.broker, self._capsys = folder, Broker(), capsys
        self.now = 1_000_000.0
        (folder / "conf").write_text("[identity]\nkey_repository = keys\n")
        self.run("init")
        self.controller = SealedBus(self.broker, ControllerKeys(folder / "keys"), lambda: self.now)
        self.conductor = Mock(conductor.ConductorClient)
        for name, answer in dict.fromkeys(["ping", *ABOUT]).items():
            getattr(self.conductor, name).return_value = answer
        self.conductor.heartbeat.return_value = HeartbeatReply()
        conductor.listen(self.controller, self.conductor)
        self.performed = []
        agent.listen(self.host("b"), "b", self.performed.append, None, None, None)

    def run(self, *arguments, status=0):
        assert main(["keys", *arguments, f"--config-file={self.folder / 'conf'}"]) == status
        return self._capsys.readouterr()

    def issue(self, name, *flags):
        path = self.folder / f"{name}.key"
        path.write_text(self.run("issue", name, *flags).out)
        path.chmod(0o600)
        return path

    def host(self, name, *flags, ahead=0):
        own = AgentKeys(self.issue(name, *flags), name)
        return SealedBus(self.broker, own, lambda: self.now + ahead)

    def client(self, name, *flags, ahead=0):
        return conductor.ConductorClient(self.host(name, *flags, ahead=ahead), 1)

    def command(self):
        agent.AgentClient(self.controller).perform([("b", DESTROY)])


@pytest.fixture
def site(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(keys, "REREAD_SECONDS", 0)
    return Site(tmp_path, capsys)


def test_every_method_for_agents_is_tried_here():
    assert set(conductor.ConductorClient.methods()) == {"ping", *ABOUT}


@pytest.mark.parametrize("method", ABOUT)
def test_a_host_speaks_for_itself_alone(site, method, caplog):
    client, handler = site.client("a"), getattr(site.conductor, method)
    if method in ("report_result", "report_progress"):
        ABOUT[method](client, "b")
    else:
        with pytest.raises(Refused, match=r"speaks for the (host|agent) 'b'"):
            ABOUT[method](client, "b")
    assert not handler.called
    assert f"Dropped {method} sent in the name of 'a'" in caplog.text

    handler.side_effect = Conflict("it was heard")
    with pytest.raises((Conflict, RemoteFailure), match="it was heard"):
        ABOUT[method](client, "a")


def test_a_host_cannot_register_under_another_agent(site):
    with pytest.raises(Refused, match="the agent 'b'"):
        site.client("a").register(values.registration("a", "b", values.inventory()))


def test_an_agent_speaks_for_the_hosts_that_it_was_last_given(site):
    first = site.client("a", "--serves", "x", "y")
    ABOUT["report_power"](first, "y")
    second = site.client("c", "--serves", "y")
    ABOUT["report_power"](first, "x")
    ABOUT["report_power"](second, "y")
    for client in first, site.client("y"):
        with pytest.raises(Refused, match="--serves"):
            ABOUT["report_power"](client, "y")
    assert site.conductor.report_power.call_count == 3


@pytest.mark.parametrize("posing_as", ["a", "b", message_keys.CONTROLLER])
def test_one_hosts_key_commands_no_other_host(site, posing_as, caplog):
    stolen = AgentKeys(site.issue("a"), "a").shared_with(message_keys.CONTROLLER)
    own = Mock(shared_with=lambda _: stolen)
    own.name = posing_as
    with pytest.raises(Dropped):
        agent.AgentClient(SealedBus(site.broker, own, lambda: site.now)).perform([("b", DESTROY)])
    assert (site.performed, "its seal does not open" in caplog.text) == ([], True)


@pytest.mark.parametrize("posing_as", ["b", message_keys.CONTROLLER])
def test_a_host_cannot_sign_with_another_name(site, posing_as):
    own = AgentKeys(site.issue("a"), "a")
    own.name = posing_as
    with pytest.raises(Refused, match="does not open"):
        conductor.ConductorClient(SealedBus(site.broker, own, lambda: site.now), 1).ping()
    assert not site.conductor.ping.called


def test_only_controllers_call_a_scheduler(site):
    place = Mock(return_value=["s"])
    scheduler.listen(site.controller, place=place)
    with pytest.raises(Refused, match="only controllers"):
        scheduler.SchedulerClient(site.host("a"), 1).place(["s"])
    assert not place.called
    assert scheduler.SchedulerClient(site.controller, 1).place(["s"]) == ["s"]


def test_a_sender_cannot_be_put_among_the_arguments(site):
    with pytest.raises(Refused):
        body = {"agent": "b", "identity": "i"}
        site.host("a").call(conductor.ADDRESS, "heartbeat", {"body": body, "sender": None}, 1)


@pytest.mark.parametrize(
    "message",
    [
        {"body": {"agent": "a", "identity": "i"}},
        *({"from": "a", "sealed": odd} for odd in (None, 1, "", "é", "AAAA", "A" * 400, [])),
        *({"from": odd, "sealed": "A" * 400} for odd in (None, [], "x" * 9999, "line\nbreak")),
    ],
)
def test_what_is_not_sealed_is_dropped_with_one_line(site, message, caplog):
    with pytest.raises(Dropped):
        site.broker.deliver(conductor.ADDRESS, "heartbeat", message)
    [line] = caplog.messages
    assert (line.isprintable(), len(line) < 999) == (True, True)
    assert not site.conductor.heartbeat.called


def test_a_message_is_secret_and_bound_to_its_queue_and_method(site):
    site.broker.holding = True
    site.command()
    [(address, method, message)] = site.broker.sent
    assert "secret" not in str(message)
    other = address._replace(topic="other")
    handler = Mock()
    site.host("b").listen(other, {method: handler})
    for elsewhere in (other, method), (address, "examine"), (conductor.ADDRESS, "report_result"):
        with pytest.raises(Dropped, match="misdirected"):
            site.broker.deliver(*elsewhere, message)
    site.broker.deliver(address, method, message)
    assert (site.performed, handler.called) == ([DESTROY], False)


def test_a_replay_is_dropped_at_any_time(site, caplog):
    site.command()
    first = site.broker.sent[0]
    for _ in range(12):
        site.now += 10
        site.command()
        with pytest.raises(Repeated):
            site.broker.deliver(*first)
    site.now += 60
    site.command()
    site.broker.deliver(*first)
    assert len(site.performed) == 14
    assert "it is a copy" in caplog.text
    assert "sealed 180 s ago" in caplog.messages[-1]


def test_the_replay_cache_forgets_what_is_too_old_to_pass():
    cache = sealed_bus.ReplayCache()
    for second in range(1000):
        assert cache.is_new(b"%d" % second, second, second)
    assert sum(map(len, cache._buckets.values())) <= sealed_bus.MAX_AGE_SECONDS + 20


def test_a_reply_answers_only_its_own_call(site, caplog):
    client = site.client("a")
    client.heartbeat("a", "i")
    for forged in site.broker.replies[0], {"refusal": "stop"}, None:
        site.broker.call = Mock(return_value=forged)
        with pytest.raises(Unavailable, match="not sealed"):
            client.heartbeat("a", "i")
    assert caplog.text.count("Dropped a reply") == 3


def test_failures_come_back_sealed(site):
    client = site.client("a")
    for error, kind in (
        (Unavailable, Unavailable),
        (Invalid, RemoteFailure),
        (KeyError, RemoteFailure),
    ):
        site.conductor.ping.side_effect = error("private")
        with pytest.raises(kind, match="private") as raised:
            client.ping()
        assert type(raised.value) is kind
    assert "private" not in str(site.broker.replies)


@pytest.mark.parametrize(("ahead", "words"), [(3600, "3600 s ahead of"), (-3600, "3600 s behind")])
def test_a_wrong_clock_is_named_and_does_not_cut_its_host_off(site, ahead, words, caplog):
    bus = site.host("b", ahead=ahead)
    agent.listen(bus, "b", site.performed.append, None, None, None)
    client = conductor.ConductorClient(bus, 1)
    with pytest.raises(Refused, match=r"3600 s .* limit is 120 s"):
        client.heartbeat("b", "i")
    assert f"This machine's clock is {words} the controllers'" in caplog.text

    assert client.heartbeat("b", "i") == HeartbeatReply()
    site.command()
    assert site.performed == [DESTROY]


def test_a_slow_reply_is_not_taken_for_a_wrong_clock(site, caplog):
    def wait():
        site.now += 50

    site.conductor.ping.side_effect = wait
    site.client("a").ping()
    assert not caplog.messages


def test_a_revoked_key_neither_speaks_nor_hears(site):
    thief = conductor.ConductorClient(
        SealedBus(
            site.broker,
            AgentKeys(site.issue("b").rename(site.folder / "stolen"), "b"),
            lambda: site.now,
        ),
        1,
    )
    site.issue("b")
    other = site.client("a")
    site.run("revoke", "b")
    with pytest.raises(Refused, match="revoked"):
        thief.ping()
    with pytest.raises(Dropped):
        site.command()
    other.ping()

    site.issue("b")
    site.command()
    assert site.performed == [DESTROY]
    with pytest.raises(Refused):
        thief.ping()


def test_a_key_outlasts_one_rotation(site):
    client = site.client("a")
    site.run("rotate")  # of the token keys
    site.run("rotate", "--messages")
    client.ping()
    site.command()

    site.issue("b")
    then = time.time() - 2 * COPY_SECONDS
    os.utime(site.folder / "keys/messages/2", (then, then))
    assert "Keys removed: 1." in site.run("rotate", "--messages").out
    site.command()
    assert site.performed == [DESTROY] * 2
    with pytest.raises(Refused, match="out of date"):
        client.ping()


def test_a_second_rotation_at_once_is_refused(site):
    """Its hosts would still be heard, and so be given servers, but could open no command."""
    site.run("rotate", "--messages")
    assert "less than a day" in site.run("rotate", "--messages", status=2).err
    site.command()
    assert site.performed == [DESTROY]


def test_leaked_root_keys_can_all_be_replaced(site):
    client = site.client("a")
    site.run("rotate", "--messages", "--revoke-all")
    with pytest.raises(Refused):
        client.ping()
    site.issue("a")
    client.ping()


def test_a_flood_does_not_flood_the_log(site, caplog):
    for number in range(501):
        site.now += number == 500
        with pytest.raises(Dropped):
            site.broker.deliver(conductor.ADDRESS, "ping", {})
    assert (len(caplog.messages), caplog.messages[-2][:8]) == (22, "480 more")


def test_bad_keys_are_explained(site, tmp_path):
    path = site.issue("a")
    with pytest.raises(ConfigError, match=r"key of 'a', and \[DEFAULT\] host is 'b'"):
        AgentKeys(path, "b")
    path.chmod(0o644)
    with pytest.raises(ConfigError, match="open to all users"):
        AgentKeys(path, "a")
    path.chmod(0o600)
    path.write_text("")
    for each in path, tmp_path / "absent":
        with pytest.raises(ConfigError, match="hostler keys issue a"):
            AgentKeys(each, "a")
    with pytest.raises(ConfigError, match="hostler keys init"):
        ControllerKeys(tmp_path / "absent")
    assert "not a host's name" in site.run("issue", "", status=2).err


def test_on_a_broker_a_wrong_key_is_told_and_a_repeated_call_is_answered_once(site, tmp_path):
    with closing(oslo_bus.connect(defaults(), f"file://{tmp_path}/bus")) as bus:
        conductor.listen(SealedBus(bus, ControllerKeys(tmp_path / "keys")), site.conductor)
        client = conductor.ConductorClient(SealedBus(bus, AgentKeys(site.issue("a"), "a")), 30)
        bus.call = Mock(wraps=bus.call)
        client.ping()
        with pytest.raises(Unavailable, match="did not answer"):
            bus.call(*bus.call.call_args.args[:3], 0.2)
        site.run("revoke", "a")
        with pytest.raises(Refused, match="hostler keys issue"):
            client.ping()
    assert site.conductor.ping.call_count == 1


@pytest.mark.filterwarnings("ignore:Using fork")  # eventlet's, though nothing here is green
def test_a_forked_process_repeats_no_nonce_of_its_parent():
    def nonce():
        return sealed_bus.seal(bytes(32), b"", b"").nonce

    reading, writing = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            os.write(writing, nonce())
        finally:
            os._exit(0)
    os.close(writing)
    os.waitpid(pid, 0)
    with os.fdopen(reading, "rb") as pipe:
        assert pipe.read() not in (b"", nonce())
