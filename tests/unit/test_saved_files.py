"""Every kind of file that people write reads the same however it was saved."""

import codecs
from pathlib import Path

import pytest

from conductor.api.policy_files import read_overrides
from hostler.cli.client import _tls_arguments, find_settings
from hostler.conf import defaults
from hostler.conf.fleet import parse_fleet, read_fleet
from hostler.conf.loading import load_files
from hostler.model.errors import ConfigError

CAPABILITIES = (Path(__file__).parents[2] / "etc/fleets/two-socket.xml").read_text()
RULE = "os_compute_api:servers:create"


def ini(path):
    conf = load_files("any", [path])
    return conf.api.port, conf.identity.region


def fleet(path):
    return [(host.name, host.inventory.rack) for host in read_fleet(path, defaults())]


def capabilities(path):
    (host,) = parse_fleet(f"[hosts.a]\ndisk_gb = 1\ncapabilities = {path}", path, defaults())
    return host.inventory.vcpus


def policy(path):
    return read_overrides(defaults(oslo_policy={"policy_file": str(path)})).checks


def clouds(path):
    login = find_settings({"OS_CLOUD": "lab", "OS_CLIENT_CONFIG_FILE": str(path)})
    return login["username"], login["password"], _tls_arguments(login, check_files=False)[0]


FILES = {
    ini: ("[api]\nport = 9\n[identity]\nregion = Zürich\n", (9, "Zürich")),
    fleet: (
        "[hosts.a]\ncount = 2\nvcpus = 1\nmemory_mb = 1024\ndisk_gb = 1\nrack = é\n",
        [("a-1", "é"), ("a-2", "é")],
    ),
    capabilities: (CAPABILITIES, 32),
    policy: (f'# Ours\n"{RULE}": "role:équipe"\n', {RULE: "role:équipe"}),
    clouds: (
        "clouds:\n  lab:\n    verify: False\n    auth:\n      auth_url: http://cloud.test\n"
        "      username: josé\n      password: 0123\n      project_name: demo\n",
        ("josé", "0123", False),
    ),
}
SAVED = {
    "plain": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "powershell": lambda text: codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"),
    "utf-16-big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "trailing-spaces": lambda text: text.replace("\n", "  \n").encode(),
    "trailing-tabs": lambda text: text.replace("\n", "\t\n").encode(),
    "blank-lines": lambda text: f"\n{text}".replace("\n", "\n \n").encode(),
    "indented": lambda text: f"\n{text}".replace("\n", "\n  ").encode(),
    "no-last-newline": lambda text: text.rstrip().encode(),
}


@pytest.mark.parametrize("read", FILES, ids=lambda read: read.__name__)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, read):
    text, expected = FILES[read]
    for way, save in SAVED.items():
        (tmp_path / way).write_bytes(save(text))
        assert read(tmp_path / way) == expected, way


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("read", FILES, ids=lambda read: read.__name__)
def test_no_other_encoding_is_guessed(tmp_path, read, encoding):
    (tmp_path / "file").write_bytes(f"{FILES[read][0]}# café".encode(encoding))
    with pytest.raises(ConfigError, match=r"file, line \d+: not UTF-8"):
        read(tmp_path / "file")


def test_letter_case_does_not_matter_in_a_fleets_options(tmp_path):
    text = "[ HOSTS.a ]\n\tCount=2\nVCPUS : 1\nMemory-MB = 1024\nDisk_GB = '1'\nRack = é ; ours"
    (tmp_path / "fleet").write_bytes(text.encode())
    assert fleet(tmp_path / "fleet") == FILES[fleet][1]


def test_a_no_break_space_may_part_a_hosts_traits(tmp_path):
    text = f"{FILES[fleet][0]}traits = CUSTOM_A,\xa0CUSTOM_B"
    host, _ = parse_fleet(text, tmp_path, defaults())
    assert {"CUSTOM_A", "CUSTOM_B"} < set(host.inventory.traits)


def test_one_cloud_may_be_merged_into_another(tmp_path):
    base = FILES[clouds][0].replace("lab:", "base: &base")
    (tmp_path / "clouds").write_text(f"{base}  lab:\n    <<: *base\n")
    assert clouds(tmp_path / "clouds") == FILES[clouds][1]
