"""The agent as a process, with a fake conductor on the file transport."""

import fcntl
import subprocess
import sys
import time

import pytest

from compute_agent import service
from hostler.conf import defaults
from hostler.model.errors import ConfigError
from hostler.rpc import conductor as conductor_rpc
from hostler.rpc.agent import AgentClient
from tests.support.hypervisor import Hypervisor
from tests.support.processes.sealing import controller_bus, issue_key
from tests.unit.compute_agent.node import HOST, FakeConductor, brief, command


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class AgentLauncher:
    def __init__(self, folder, bus):
        self.folder, self.agents, self.client = folder, [], AgentClient(bus)
        self.hypervisor = Hypervisor(folder / "hypervisors", HOST)
        self.conductor = FakeConductor()
        conductor_rpc.listen(bus, self.conductor)
        (folder / "fleet").write_text("[hosts.host]\ncount=3\nvcpus=1\nmemory_mb=999\ndisk_gb=1")

    def launch(self, **options):
        options = {
            "host": "agent",
            "state_path": self.folder,
            "transport_url": f"file://{self.folder}/broker",
            "executor_thread_pool_size": 2,
            "log_file": self.folder / f"{len(self.agents)}.log",
        } | options
        config = self.folder / f"{len(self.agents)}.conf"
        lines = [f"{key} = {value}" for key, value in options.items()]
        config.write_text("\n".join(["[DEFAULT]", *lines, "[simulated]", "fleet = fleet"]))
        arguments = [sys.executable, "-m", "compute_agent", "--config-file", config]
        self.agents.append(subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True))
        return self.agents[-1]

    def newest_log(self):
        return (self.folder / f"{len(self.agents) - 1}.log").read_text()

    def send(self, *arguments):
        self.client.perform([("agent", command(*arguments))])

    def refusal(self, **options):
        agent = self.launch(**options)
        [line] = agent.communicate(timeout=60)[1].splitlines()
        assert agent.returncode == 1
        return line


@pytest.fixture
def launcher(tmp_path):
    (tmp_path / "broker").mkdir()
    issue_key(tmp_path / "keys", "agent", tmp_path / "host.key", ["host-1", "host-2", "host-3"])
    options = {"transport_url": f"file://{tmp_path}/broker", "state_path": str(tmp_path)}
    with controller_bus(defaults(DEFAULT=options)) as bus:
        launcher = AgentLauncher(tmp_path, bus)
        yield launcher
        for agent in launcher.agents:
            agent.kill()
            agent.wait()
            agent.stderr.close()


def test_held_builds_a_kill_and_a_clean_stop(launcher):
    hypervisor, results = launcher.hypervisor, launcher.conductor.results
    hypervisor.hold_builds()
    agent = launcher.launch()
    for server_id in "abcd":
        launcher.send("build", 1, server_id)
    until(lambda: hypervisor.held() == list("abcd"))
    launcher.send("destroy", 1, "z")
    until(lambda: results)
    assert "another compute agent is using" in launcher.refusal()

    agent.kill()
    agent.wait()
    assert hypervisor.held() == []
    agent = launcher.launch()
    launcher.send("build", 1, "a")
    until(lambda: hypervisor.held() == ["a"])
    until(lambda: "is ready" in launcher.newest_log())
    agent.terminate()
    until(lambda: "Stopping" in launcher.newest_log())
    hypervisor.release_builds()
    assert agent.wait(60) == 0
    until(lambda: len(results) == 2)
    assert brief(results) == [("z", 1, "done", None), ("a", 1, "done", "running")]
    assert hypervisor.guests() == {"a": "running"}


def test_a_bad_start_gives_one_line(launcher):
    assert "installed: libvirt, simulated" in launcher.refusal(compute_driver="xen")
    assert "transport_url" in launcher.refusal(transport_url="pigeon://loft")


def test_it_waits_for_a_broker_that_is_away(launcher):
    log = launcher.folder / "waiting.log"
    agent = launcher.launch(transport_url=f"redis+unix://{launcher.folder}/none", log_file=log)
    until(lambda: log.exists() and "transport_url" in log.read_text())
    assert agent.poll() is None


def test_a_second_agent_loads_no_driver_to_tidy_the_first_ones_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(service, "load_drivers", lambda _: pytest.fail("a driver was loaded"))
    second = service.AgentService(defaults(DEFAULT={"state_path": str(tmp_path)}))
    with (tmp_path / "compute-agent.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.raises(ConfigError, match="another compute agent is using"):
            second.start()
    second.stop()
