"""The `hostler` command, from a clouds.yaml that holds an application credential."""

import os
import subprocess

import pytest
import yaml

from hostler.cli.client import Client
from hostler.cli.clouds_yaml import cloud_settings
from tests.support.processes.process_cloud import HOSTLER

pytestmark = [pytest.mark.backends("sqlite-redis"), pytest.mark.hosts(a="4c/8G")]


def test_a_command_logs_in_with_it_until_it_is_deleted(cloud, tmp_path):
    own_file = {"client_config_file": str(cloud.plane.local.state.root / "clouds.yaml")}
    settings = cloud_settings("hostler", own_file)
    environment = {key: text for key, text in os.environ.items() if not key.startswith("OS_")}
    environment |= {"OS_CLIENT_CONFIG_FILE": str(tmp_path / "clouds.yaml"), "OS_CLOUD": "ci"}

    def run_fleet(**auth):
        auth |= {"auth_url": settings["auth_url"], "application_credential_secret": made["secret"]}
        entry = {"auth_type": "v3applicationcredential", "auth": auth}
        (tmp_path / "clouds.yaml").write_text(yaml.safe_dump({"clouds": {"ci": entry}}))
        return subprocess.run([*HOSTLER, "fleet"], env=environment, capture_output=True, text=True)

    with Client(**settings) as admin:
        path = f"/users/{admin.session.get_user_id()}/application_credentials"
        body = {"application_credential": {"name": "ci"}}
        made = admin.identity("POST", path, body)["application_credential"]
        served = run_fleet(application_credential_name="ci", username=settings["username"])
        admin.identity("DELETE", f"{path}/{made['id']}")
    refused = run_fleet(application_credential_id=made["id"])
    assert (served.returncode, served.stderr) == (0, "")
    assert cloud.host("a") in served.stdout
    assert refused.returncode == 2
    assert "does not exist" in refused.stderr
    assert made["secret"] not in cloud.plane.log("")
