"""What `up` and `down` do before, or without, starting a service."""

import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import msgspec
import pytest

from hostler.cli.local import pids, settings
from hostler.cli.local.cloud import LocalCloud
from hostler.cli.local.service_files import ServiceFiles, private_broker
from hostler.cli.local.settings import Settings, UpOptions
from hostler.cli.local.state import StateDir
from hostler.cli.main import main
from hostler.conf import load
from hostler.model.errors import ConfigError, Conflict


@pytest.fixture
def state(tmp_path):
    state = StateDir(tmp_path / "cloud")
    state.create()
    return state


@pytest.fixture
def sleeper():
    with subprocess.Popen(["sleep", "60"]) as process:
        yield process
        process.kill()


@pytest.mark.parametrize(
    ("flags", "content", "message"),
    [
        ("--hosts 0", "", "--hosts must be from 1 to 200000, not 0"),
        ("--libvirt qemu+ssh://far/system", "", "--libvirt must be the URI of QEMU on this"),
        ("--libvirt qemu:///system --libvirt qemu:///system", "", "is given twice"),
        ("--config-file f", "[libvirt]\nconnection_uri = qemu:///system", "use --libvirt"),
        ("--schedulers 65", "", "--schedulers must be from 1 to 64"),
        ("--port 65536", "", "--port must be from 0 to 65535"),
        ("--fleet absent", "", "cannot read absent"),
        ("--fleet f", "[hosts.a]\nvcpu = 1", "f, line 2: [hosts.a] vcpu: no such option"),
        ("--config-file f", "[DEFAULT]\nhost = a", "[DEFAULT] host: is set by hostler up"),
        ("--config-file f --port 2", "[api]\nport = 1", "differs from --port 2"),
        ("--config-file f", "[database]\nconnection = sqlite:///x", "needs an absolute path"),
    ],
)
def test_bad_input_is_one_line_and_writes_nothing(
    flags, content, message, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "f").write_text(content)
    assert main(["up", "--state-dir", "cloud", *flags.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "cloud").exists()


def test_real_hosts_keep_their_names_and_bring_no_simulated_ones(state):
    def up(**flags):
        wanted = settings.updated(state, settings.changes(UpOptions(**flags)))
        settings.save(state, wanted)
        return bool(wanted.fleet), wanted.real_hosts

    a, b = "qemu:///system", "qemu:///session"
    assert up(libvirt=(a,)) == up() == (False, {"libvirt-1": a})
    with pytest.raises(ConfigError, match="would have no host"):
        up(libvirt=("none",))
    assert up(libvirt=("none",), hosts=2) == (True, {})
    assert up(libvirt=(b,)) == (True, {"libvirt-2": b})
    assert up(libvirt=(b, a), hosts=0) == (False, {"libvirt-1": a, "libvirt-2": b})


def test_a_port_in_use_names_the_flag(state):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        cloud = LocalCloud(state.root, UpOptions(port=taken.getsockname()[1]))
        with pytest.raises(ConfigError, match="Address already in use; check --port"):
            cloud.start()
    assert state.try_lock()
    state.unlock()


def test_a_live_directory_is_refused(state):
    assert state.become_supervisor()
    with pytest.raises(Conflict, match="already running"):
        LocalCloud(state.root, UpOptions(port=0)).start()
    state.unlock()


def test_a_file_is_no_state_directory(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ConfigError, match=r"cannot use .*file"):
        LocalCloud(tmp_path / "file", UpOptions(port=0)).start()


def test_the_overlay_reaches_every_service_but_agents_get_no_database(state, tmp_path):
    overlay = tmp_path / "overlay.conf"
    overlay.write_text(
        "[database]\nconnection = mysql://u:p$w@db/x\n[identity]\nkey_repository = keys\n"
        "region = \"'odd' \"\n[workarounds]\ndisable_group_policy_claims = yes\n"
    )
    changes = settings.changes(UpOptions(config_files=(overlay,)))
    files = ServiceFiles(state, msgspec.structs.replace(Settings(), **changes), "file:///x")
    agent = load("compute-agent", files.agent(2, 3).command[-2:])
    scheduler = load("scheduler", files.scheduler(1).command[-2:])
    assert (agent.host, agent.simulated.agent_index, agent.simulated.agent_count) == (
        "agent-2",
        1,
        3,
    )
    assert "[database]" not in state.config_file("compute-agent-2").read_text()
    assert (agent.database.connection, scheduler.database.connection) == (
        None,
        "mysql://u:p$w@db/x",
    )
    for conf in (agent, scheduler):
        assert conf.workarounds.disable_group_policy_claims
        assert conf.identity.key_repository == str(tmp_path / "keys")
        assert conf.identity.region == "'odd' "


def test_without_redis_the_broker_is_a_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    broker = private_broker(StateDir(tmp_path / "a #b"))
    assert (unquote(broker.url), broker.program) == (f"file://{tmp_path}/a #b/broker", None)
    assert "#" not in broker.url


def test_down_stops_what_a_killed_supervisor_left(state, sleeper):
    state.lock_file.touch()
    pids.record(state.run, "scheduler-1", sleeper.pid)
    assert main(["down", "--state-dir", str(state.root)]) == 0
    assert sleeper.poll() == -15
    assert list(state.run.iterdir()) == [state.lock_file]


def test_a_process_is_recorded_by_its_boot_and_the_tick_of_its_start(state, sleeper):
    pids.record(state.run, "scheduler-1", sleeper.pid)
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    tick = Path(f"/proc/{sleeper.pid}/stat").read_text().rpartition(")")[2].split()[19]
    assert (state.run / "scheduler-1.id").read_text() == f"{sleeper.pid} {boot}/{tick}\n"


def test_down_spares_a_process_that_took_over_a_pid(state, sleeper, capsys):
    for name in ("supervisor.lock", "scheduler-1.id"):
        (state.run / name).write_text(f"{sleeper.pid} an-earlier-process\n")
    for name in ("scheduler-1.pid", "conductor-1.pid"):
        (state.run / name).write_text(f"{sleeper.pid}\n")
    assert main(["down", "--state-dir", str(state.root)]) == 0
    assert sleeper.poll() is None
    assert "is not running" in capsys.readouterr().out
    assert list(state.run.iterdir()) == [state.lock_file]


def test_down_names_a_directory_with_no_cloud(tmp_path, capsys):
    assert main(["down", "--state-dir", str(tmp_path / "typo")]) == 2
    assert "no cloud was ever started" in capsys.readouterr().err


def test_help_imports_no_command():
    script = (
        "import atexit, sys; from hostler.cli.main import main; "
        "atexit.register(lambda: print('oslo_config' in sys.modules)); main(['--help'])"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "usage: hostler" in output
    assert output.endswith("False\n")


@pytest.mark.parametrize("name", ["clouds.yaml", "openrc", "etc/conductor-1.conf"])
def test_up_replaces_no_file_in_a_folder_that_is_not_a_clouds(tmp_path, name):
    (theirs := tmp_path / name).parent.mkdir(exist_ok=True)
    theirs.write_text("mine")
    with (
        pytest.raises(ConfigError, match=f"{name} would be replaced"),
        LocalCloud(tmp_path, UpOptions(port=0)),
    ):
        pass
    assert (theirs.read_text(), (tmp_path / "run").exists()) == ("mine", False)
