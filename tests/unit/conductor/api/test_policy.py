"""Overrides of the policy rules."""

import codecs
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from conductor import policy
from conductor.api import policy as command
from conductor.api.policy_files import read_overrides
from hostler.conf import defaults
from hostler.model.errors import ConfigError
from tests.support.accounts import CHEAP_HASHES, V3, new_user
from tests.support.api import PROJECT

DELETE = "os_compute_api:servers:delete"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "policy.yaml"


def checks_in(file):
    return read_overrides(defaults(oslo_policy={"policy_file": str(file)})).checks


def test_overrides_narrow_and_widen(make_api, file, monkeypatch):
    monkeypatch.setattr(*CHEAP_HASHES)
    overrides = {
        "owner": "role:member and user_id:%(user_id)s",
        DELETE: "rule:owner or rule:context_is_admin",
        "os_compute_api:os-server-groups:delete": "rule:owner",
        "os_compute_api:os-hypervisors:list": "role:auditor",
        "os_compute_api:limits": "!",
    }
    file.write_text(yaml.safe_dump(overrides))
    api = make_api(oslo_policy={"policy_file": str(file)})
    api.admin.post(f"{V3}/roles", {"role": {"name": "auditor"}}, expect=201)
    new_user(api, "ann", PROJECT, "auditor").get("/os-hypervisors", expect=200)
    api.admin.get("/limits", expect=403)
    body = {"server_group": {"name": "g", "policies": ["affinity"]}}
    group = api.member.post("/os-server-groups", body).json["server_group"]["id"]
    colleague = new_user(api, "bob", PROJECT)
    for path in (f"/servers/{api.member.boot()}", f"/os-server-groups/{group}"):
        colleague.delete(path, expect=403)
        api.member.delete(path, expect=204)


@pytest.mark.parametrize(
    "data",
    [
        codecs.BOM_UTF8 + f'# ours\r\n\r\n"{DELETE}": "role:a  OR role:b"\r\n'.encode(),
        f'{{\n\t"{DELETE}": "role:a OR role:b"\n}}'.encode("utf-16"),
        f"---\n{DELETE}: >\n  role:a OR\n  role:b\n".encode(),
    ],
)
def test_files_read_however_they_were_saved(file, data):
    file.write_bytes(data)
    assert checks_in(file) == {DELETE: "role:a OR role:b"}


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (f'{DELETE[:-1]}: "@"', f"did you mean {DELETE}?"),
        (f'{DELETE}: "rule:context_is_admn"', "did you mean context_is_admin?"),
        (f"{DELETE}: !", "has no check"),
        (f"{DELETE}:", "has no check"),
        (f"{DELETE}: @", "not YAML"),
        (f"{DELETE}: [role:a]", "must read"),
        ("- a", "must read"),
        (f"{DELETE}: admin", "'admin' is not a check"),
        (f"{DELETE}: is_admin:maybe", "is not a check"),
        (f'{DELETE}: "not role:a\\0"', "is not a check"),
        (f"{DELETE}: http://policy.test/", "is not a check"),
        (f"{DELETE}: project_id:%(tenant_id)s", "is not a check"),
        (f"{DELETE}: role:a role:b", "'and' or 'or'"),
        (f"{DELETE}: role:a)", "'and' or 'or'"),
        (f"{DELETE}: (role:a", "not closed"),
        (f"{DELETE}: role:a or", "it ends"),
        (f"{DELETE}: {'not ' * 200}role:a", "more than 200 words"),
        (f"{DELETE}: role:a\n{DELETE}: role:b", "already set on line 2"),
        ("context_is_admin: rule:project_member_or_admin", "in a circle"),
        ("public: role:admin", "is fixed"),
    ],
    ids=lambda text: text[-24:],
)
def test_a_bad_file_is_refused_with_its_line(file, text, problem):
    file.write_text(f"# ours\n{text}\n")
    with pytest.raises(ConfigError, match=rf"policy.yaml, line [23]: .*{re.escape(problem)}"):
        checks_in(file)


def test_the_listing_is_a_policy_file_that_names_every_rule(tmp_path, file, capsys):
    (tmp_path / "a.conf").write_text("[oslo_policy]\npolicy_file = policy.yaml\n")
    argv = [f"--config-dir={tmp_path}"]
    assert command.run(argv) == 2
    assert "[oslo_policy] policy_file: cannot read" in capsys.readouterr().err
    file.write_text(f'{DELETE}: "!"')
    assert command.run(argv) == 0
    listing = capsys.readouterr().out
    assert f'# DELETE /compute/v2.1/servers/{{server_id}}\n#"{DELETE}"' in listing
    file.write_text(listing)
    assert checks_in(file) == {DELETE: "!"}
    file.write_text(re.sub(r'(?m)^".*|^#(?=")', "", listing))
    assert checks_in(file) | {policy.PUBLIC: "@"} == policy.DEFAULTS


def oslo_tool(name, *arguments):
    program = Path(sys.executable).with_name(name)
    argv = [program, "--namespace", "hostler", *arguments]
    return subprocess.run(argv, check=True, capture_output=True, text=True).stdout


def test_oslos_sample_is_a_policy_file_of_every_default(file):
    file.write_text(sample := oslo_tool("oslopolicy-sample-generator"))
    assert f'# DELETE  /compute/v2.1/servers/{{server_id}}\n#"{DELETE}"' in sample
    assert checks_in(file) == {}
    file.write_text(re.sub(r'(?m)^#(?=")', "", sample))
    assert checks_in(file) | {policy.PUBLIC: "@"} == policy.DEFAULTS


def test_oslos_generator_gives_the_rules_in_force(tmp_path, file):
    (tmp_path / "a.conf").write_text("[oslo_policy]\npolicy_file = policy.yaml\n")
    file.write_text(f'{DELETE}: "!"')
    file.write_text(oslo_tool("oslopolicy-policy-generator", f"--config-file={tmp_path}/a.conf"))
    assert checks_in(file) | {policy.PUBLIC: "@"} == policy.DEFAULTS | {DELETE: "!"}


def test_a_rule_has_one_default():
    assert policy.define(DELETE, policy.MEMBER) == DELETE
    with pytest.raises(ValueError, match="two defaults"):
        policy.define(DELETE, policy.ADMIN)
