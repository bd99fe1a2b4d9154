import codecs
import re
from pathlib import Path

import pytest

from hostler.conf import defaults, ini, load
from hostler.conf.fleet import read_fleet
from hostler.conf.loading import load_files
from hostler.conf.networks import declared_networks
from hostler.conf.options import SECTIONS
from hostler.model.errors import ConfigError
from hostler.runtime.files import MAX_TEXT_BYTES

ROOT = Path(__file__).parents[4]
CLEAN = "[DEFAULT]\nhost = a\n[api]\nport = 9\n[network.Lab]\n"


@pytest.fixture
def loaded(tmp_path):
    def load_text(content, name="test"):
        path = tmp_path / "a.conf"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load(name, ["--config-file", str(path)])

    return load_text


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", " \n\n\t"),
        CLEAN.replace("\n", "  # checked\n"),
        CLEAN.replace("= a", '= "a" ; checked'),
        "[ default ]\nHOST: 'a'\n[API] # the front door\n  Port=9\n[Network. Lab]",
    ],
)
def test_files_as_people_save_them(loaded, content):
    conf = loaded(content)
    assert (conf.host, conf.api.port) == ("a", 9)
    assert [network.name for network in declared_networks(conf)] == ["Lab"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[api]\n\nprot = 1", "line 3: [api] prot: no such option; did you mean port?"),
        ("[api]\nmax_attempts = 1", "it belongs in [scheduler]"),
        ("[workaround]", "line 1: [workaround]: no such section; did you mean workarounds?"),
        ("[networks.lab]", "did you mean network.lab?"),
        ("[network.]", "a network's name must be"),
        ("port = 1", "line 1: port comes before any [section]"),
        ("[api\n", "line 1: expected [section]"),
        ("[api]\nport = 70000", "[api] port: must be a whole number from 0 to 65535, not '70000'"),
        ("[api]\nport =", "[api] port: must be a whole number"),
        ("[api]\nport = 1\nport = 2", "line 3: [api] port: is already set on line 2"),
        ("[api]\nlisten = 127.0.0.1:80", "with no port"),
        ("[api]\npublic_url = cloud.example", "an http:// or https:// URL"),
        ("[DEFAULT]\nhost = ../x", "[DEFAULT] host: must be"),
        ("[DEFAULT]\ndebug = maybe", "line 2: [DEFAULT] debug:"),
        ("[DEFAULT]\ntransport_url = amqp://x", "line 2: [DEFAULT] transport_url is wrong"),
        ("[DEFAULT]\nreport_interval = 60", "line 2: [DEFAULT] report_interval: service_down_time"),
        ("[simulated]\nagent_index = 1", "must be less than agent_count (1)"),
        ("[filter_scheduler]\nram_weight_multiplier = nan", "must be a number"),
        ("[filter_scheduler]\nram_weight_multiplier = -inf", "must be a number"),
        ("[filter_scheduler]\nsoft_affinity_weight_multiplier = -1", "must be a number from 0"),
        ("[oslo_messaging_rabbit]\nssl = perhaps", "[oslo_messaging_rabbit] ssl:"),
        (f"[network.a]\nid = {'1' * 32}\n[network.b]\nid = {'1' * 32}", "have the same ID"),
        (b"[identity]\nregion = caf\xe9", "line 2: not UTF-8"),
        (b"PK\x03\x04\0\0", "line 1: not UTF-8"),
        (b"# caf\xe9\n" + CLEAN.encode(), "line 1: not UTF-8"),
        (CLEAN.encode("utf-16-le"), "line 1: not UTF-8"),
        (CLEAN.encode("utf-16-be"), "line 1: not UTF-8"),
    ],
)
def test_a_mistake_is_named(loaded, content, message):
    with pytest.raises(ConfigError, match=rf"a\.conf.*{re.escape(message)}"):
        loaded(content)


@pytest.mark.parametrize(
    "content",
    [
        "[database]\nconnection = me:hunter2@db",
        "[database]\nconection = mysql://me:hunter2@db",
        "[database]\nconnection mysql://me:hunter2@db",
        "[DEFAULT]\ntransport_url = amqp://me:hunter2@mq",
    ],
)
def test_errors_keep_secrets(loaded, content):
    with pytest.raises(ConfigError) as caught:
        loaded(content)
    assert "hunter2" not in str(caught.value)


def test_values_are_literal(loaded):
    url = r"postgresql://me:$host\$${a}$$#;%s@db/x"
    assert loaded(f"[database]\nconnection = {url}").database.connection == url


@pytest.mark.parametrize("value", ["a #b", " a", "'a'", '"a" # "b"', '"', "#a", "a;b", ""])
def test_a_written_value_reads_back(value):
    (section,) = ini.parse_ini(f"[a]\nb = {ini.as_written(value)}", Path("x"))
    assert section.settings[0].value == value


def test_unreadable_sources(tmp_path, loaded):
    for flag in ("--config-file", "--config-dir"):
        with pytest.raises(ConfigError, match=r"cannot read .*absent: No such file"):
            load("test", [flag, str(tmp_path / "absent")])
    with pytest.raises(ConfigError, match="larger than the limit"):
        loaded(CLEAN.ljust(MAX_TEXT_BYTES + 1))


def test_only_the_agent_goes_without_a_database(loaded):
    broker = "[DEFAULT]\ntransport_url = file:///x"
    assert loaded(broker, "compute-agent").database.connection is None
    for name in ("scheduler", "conductor"):
        with pytest.raises(ConfigError, match=r"\[database\] connection is required.*a\.conf"):
            loaded(broker, name)
    with pytest.raises(ConfigError, match="transport_url is required"):
        loaded("", "compute-agent")


def test_later_sources_win(tmp_path):
    for name, text in {"1.conf": "port=1\nmax_limit=5", "2.conf": "port=2", "x": "port=3"}.items():
        (tmp_path / name).write_text(f"[api]\n{text}")
    file, folder = ["--config-file", str(tmp_path / "x")], ["--config-dir", str(tmp_path)]
    assert load("test", file + folder).api.port == 2
    conf = load("test", folder + file)
    assert (conf.api.port, conf.api.max_limit) == (3, 5)


def test_paths_start_at_their_file(loaded, tmp_path):
    conf = loaded("[DEFAULT]\nstate_path = state")
    assert conf.identity.key_repository == str(tmp_path / "state/keys")
    assert conf.simulated.hypervisor_path == str(tmp_path / "state/hypervisors")


def test_a_network_keeps_its_id_for_ever():
    (network,) = declared_networks(defaults(**{"network.X": {}}))
    assert network.id == "82f1750b-c87d-5a8f-98b6-aa3bb0ba632d"


@pytest.mark.parametrize("name", ["scheduler", "conductor", "compute-agent"])
def test_examples_load_and_show_true_defaults(name, tmp_path):
    paths = [ROOT / "etc/hostler.conf", ROOT / f"etc/hostler-{name}.conf"]
    conf = load(name, [f"--config-file={path}" for path in paths])
    uncommented = tmp_path / "all.conf"
    uncommented.write_text(re.sub(r"(?m)^#(?=\w)", "", "".join(p.read_text() for p in paths)))
    for section in ini.parse_ini(uncommented.read_text(), uncommented):
        full = load(name, [f"--config-file={uncommented}"])
        for key in {setting.key for setting in section.settings} - {"fleet"}:
            given, default = (
                c if section.name == "DEFAULT" else c[section.name] for c in (full, conf)
            )
            assert given[key] == default[key]
    if name == "compute-agent":
        assert len(read_fleet(conf.simulated.fleet, conf)) == 50


def test_every_option_is_documented():
    manual = (ROOT / "docs/reference/configuration.md").read_text()
    sample = (ROOT / "etc/hostler.conf.sample").read_text()
    for section, options in SECTIONS.items():
        assert f"`[{section}]`" in manual
        for option in options:
            assert option.help
            assert f"\n#{option.dest} =" in sample


def test_an_empty_line_of_a_repeatable_option_adds_nothing(tmp_path):
    peer, path = "b qemu:///system", tmp_path / "a.conf"
    path.write_text(f"[libvirt]\nmigration_peer =\nmigration_peer = {peer}")
    assert load_files("compute-agent", [path], complete=False).libvirt.migration_peer == [peer]
