"""Consoles, rebuilds, and hosts that reboot, leave or are impersonated."""

import subprocess
import sys

import pytest

from hostler.cli.client import Refused

pytestmark = [pytest.mark.hosts(a="2c/4G"), pytest.mark.backends("sqlite-redis")]


def console(cloud, server, length=None):
    body = {"os-getConsoleOutput": {"length": length}}
    return cloud.member.compute("POST", f"/servers/{server.id}/action", body)["output"]


def test_the_console_log(cloud):
    server = cloud.member.boot()
    assert server.id in console(cloud, server)
    assert console(cloud, server, 1) == "Power: running"
    cloud.update_service(server.host, forced_down=True)
    with pytest.raises(Refused, match="its host is down"):
        console(cloud, server)
    cloud.update_service(server.host, forced_down=False)


def test_a_second_agent_under_a_live_name_exits(cloud, tmp_path):
    server = cloud.member.boot()
    (tmp_path / "twin.conf").write_text(f"[DEFAULT]\nstate_path = {tmp_path}")
    files = (cloud.plane.local.state.config_file("compute-agent-1"), tmp_path / "twin.conf")
    arguments = [word for file in files for word in ("--config-file", file)]
    twin = subprocess.run(
        [sys.executable, "-m", "compute_agent", *arguments],
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert twin.returncode == 1
    assert "another compute agent is running under the name agent-1" in twin.stderr
    assert "Traceback" not in twin.stderr
    cloud.member.remove(server.id)
