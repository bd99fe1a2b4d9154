"""Today's services, and the messages that each release recorded."""

import shutil
import time
from queue import Queue

import msgspec
import pytest

from hostler.ledger import migrate
from hostler.model.guests import Command, Verb
from hostler.rpc import agent_versions
from hostler.rpc.agent import AgentClient
from hostler.rpc.bus import Address
from tests.support.hypervisor import Hypervisor
from tests.support.waiting import PATIENCE, until
from tests.upgrades import releases, wire
from tests.upgrades.cloud import AGENT, Cloud

COMPUTE, CONDUCTOR = "hostler-compute", "hostler-conductor"
# Only neighbouring releases talk to each other.
recent = pytest.mark.parametrize("release", releases.RELEASES[-2:], ids=lambda path: path.name)


def holds(whole, part):
    """Whether a JSON value has all that another has. It may have more fields."""
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], each) for key, each in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


class RecordedAgent:
    """Says only what a release's agent said, and takes only the version that it spoke."""

    def __init__(self, release, bus):
        self._release, self._bus, self.commands = release, bus, Queue()
        spoken = releases.shapes(release)[COMPUTE]["version"]
        bus.listen(Address(COMPUTE, spoken, AGENT), {"perform": self.commands.put})

    def say(self, message, **changes):
        address, body = Address(CONDUCTOR, message["version"]), message["body"] | changes
        return self._bus.call(address, message["method"], {"body": body}, PATIENCE)

    def first(self, method):
        return releases.messages(self._release, method)[0]

    def obey(self, power):
        """Answer the next command, and return its verb."""
        command = self.commands.get(timeout=PATIENCE)["body"]
        answering = {key: command[key] for key in ("host", "server_id", "generation")}
        self.say(self.first("finished"), power=power, **answering)
        return command["verb"]


@pytest.fixture
def cloud(release, tmp_path):
    url = releases.write_ledger(release, tmp_path / "old.db")
    migrate.upgrade(url)
    with releases.as_the_recorded_agent(), Cloud(tmp_path, url) as running:
        running.start_scheduler()  # or the stop would wait for a call about the leases
        yield running


@pytest.fixture
def next_version(monkeypatch):
    """This conductor takes itself for a later one, whose agents have learnt some things."""
    later = "1.999"
    monkeypatch.setattr(agent_versions, "VERSION", later)
    monkeypatch.setitem(agent_versions.VERBS, Verb.REBOOT, later)
    monkeypatch.setitem(agent_versions.METHODS, "console_log", later)
    monkeypatch.setitem(agent_versions.FIELDS, "guest.seed.user_data", later)
    return later


def test_no_message_changes_without_its_version(release):
    for topic, today in wire.shapes().items():
        then = releases.shapes(release)[topic]
        assert today == then or today["version"] != then["version"], "see docs/upgrades.md"


def test_each_verb_and_method_has_its_version():
    assert agent_versions.VERBS.keys() == set(Verb)
    assert agent_versions.METHODS.keys() == wire.methods(COMPUTE).keys()


def test_the_newest_fixture_has_every_verb():
    performed = releases.messages(releases.RELEASES[-1], "perform")
    assert {message["body"]["verb"] for message in performed} == set(Verb)


@recent
def test_every_recorded_message_and_answer_is_read_without_loss(release):
    for message in releases.messages(release):
        method = wire.methods(message["topic"])[message["method"]]
        assert agent_versions.understands(wire.versions()[message["topic"]], message["version"])
        for value, kind in (message["body"], method.argument), (message["answer"], method.result):
            read = msgspec.json.decode(msgspec.json.encode(msgspec.convert(value, kind)))
            assert holds(read, value), message


@recent
def test_a_later_conductor_drives_the_agent_and_refuses_what_it_lacks(
    release, cloud, next_version, caplog
):
    agent = RecordedAgent(release, cloud.bus)
    assert agent.say(agent.first("roll_call"))["refusal"] is None
    assert agent.say(agent.first("heartbeat"))["refusal"] is None
    admin, demo = cloud.log_in("admin"), cloud.log_in("demo")
    ids = {name: server["id"] for name, server in demo.servers().items()}

    demo.act(ids["pinned"], "os-stop")
    assert agent.obey("off") == "stop"
    assert demo.servers()["pinned"]["status"] == "SHUTOFF"
    demo.act(ids["pinned"], "os-start")
    assert agent.obey("running") == "start"

    for action, arguments, named in (
        ("reboot", {"type": "SOFT"}, "Cannot reboot server"),
        ("os-getConsoleOutput", {}, "Cannot read the console"),
    ):
        message = demo.act(ids["pinned"], action, arguments, expect=409).message
        assert message.startswith(named) and f"needs {next_version}" in message
    assert demo.servers()["pinned"]["status"] == "ACTIVE"

    admin.act(ids["web"], "rebuild", {"imageRef": demo.servers()["web"]["image"]["id"]})
    until(lambda: f"rebuild of {ids['web']} is held back" in caplog.text, "its user data to count")
    demo.delete(f"/servers/{ids['pinned']}")
    assert agent.obey(None) == "destroy"
    assert "pinned" not in demo.servers()

    # Once it has been upgraded, its registration says so.
    host = admin.get(f"/servers/{ids['web']}").json["server"]["OS-EXT-SRV-ATTR:host"]
    [registration] = (
        m for m in releases.messages(release, "register") if m["body"]["host"] == host
    )
    agent.say(registration, agent_version=next_version, serial=registration["body"]["serial"] + 1)
    fleet = {each["name"]: each for each in admin.get("/hostler/fleet").json["hosts"]}
    assert fleet.pop(host)["agent_version"] == next_version
    assert next_version not in {each["agent_version"] for each in fleet.values()}
    # This one only claims to be, and the message's own version keeps the rebuild from it.
    until(lambda: f"not {next_version}" in caplog.text, "the rebuild to be sent and turned away")


@recent
def test_an_agent_that_is_too_old_is_told_so(release, cloud, next_version, monkeypatch):
    monkeypatch.setattr(agent_versions, "OLDEST", next_version)
    agent = RecordedAgent(release, cloud.bus)
    for method in "roll_call", "heartbeat":
        assert "Install the conductors' release" in agent.say(agent.first(method))["refusal"]


def test_the_journal_stops_a_late_build_and_so_does_its_age(release, cloud, tmp_path, caplog):
    shutil.copy(release / "compute-agent.journal", tmp_path)
    builds = (m["body"] for m in releases.messages(release, "perform") if "guest" in m["body"])
    build = msgspec.convert(next(b for b in builds if b["guest"]["name"] == "deleted"), Command)
    forgotten, fresh = (
        msgspec.structs.replace(build, server_id=name, sent_at=time.time() - age)
        for name, age in (("forgotten", 86_400), ("fresh", 0))
    )
    agent = cloud.start_agent()
    late = msgspec.structs.replace(build, sent_at=time.time())
    AgentClient(cloud.bus).perform((AGENT, command) for command in (late, forgotten, fresh))

    hypervisor = Hypervisor(cloud.conf.simulated.hypervisor_path, build.host)
    until(lambda: "fresh" in hypervisor.guests(), "the fresh build")
    agent.stop()  # it finishes the commands in hand
    assert not {build.server_id, "forgotten"} & hypervisor.guests().keys()
    assert "dropped as too old" in caplog.text
