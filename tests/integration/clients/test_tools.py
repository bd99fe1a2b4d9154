"""Ansible, OpenTofu and Packer, on the files beside this one."""

import os
import re
import shutil
from pathlib import Path

import pytest

from tests.integration.clients.conftest import tool

HERE = Path(__file__).parent

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("clients"), pytest.mark.timeout(900)]


def test_an_ansible_play(user):
    playbook = tool("ansible-playbook")

    def changes(tag):
        output = user.run(playbook, HERE / "play.yaml", "--inventory=localhost,", f"--tags={tag}")
        return int(re.search(r"changed=(\d+)", output)[1])

    assert changes("create") == 8
    assert user.address_types("web") == {"lab": ["fixed", "floating"]}
    made = user.everything()
    assert changes("create") == 0
    assert user.everything() == made
    assert changes("delete") == 5
    assert changes("delete") == 0


def test_an_opentofu_plan(user):
    tofu = tool("tofu")
    plugins = Path(os.environ.get("HOSTLER_TEST_TOFU_PLUGINS", Path(tofu).parents[1] / "plugins"))
    if not plugins.is_dir():
        pytest.skip(f"{plugins} does not exist; see HOSTLER_TEST_TOFU_PLUGINS")
    shutil.copy(HERE / "plan.tf", user.folder)
    user.run(tofu, "init", f"-plugin-dir={plugins}")
    user.run(tofu, "apply", "-auto-approve")
    assert user.address_types("web") == {"lab": ["fixed", "floating"]}
    user.run(tofu, "plan", "-detailed-exitcode")  # which is 2 if it would change anything
    user.run(tofu, "destroy", "-auto-approve")


def test_a_packer_build(user):
    user.run(tool("packer"), "build", HERE / "template.json")
    (image,) = user.admin.image("GET", "/v2/images", name="built")["images"]
    assert image["status"] == "active"
    user.admin.image("DELETE", f"/v2/images/{image['id']}")
