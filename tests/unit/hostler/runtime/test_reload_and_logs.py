import json
import logging
import sys

import pytest

from hostler.conf import defaults, load
from hostler.model.errors import ConfigError
from hostler.runtime import logs
from hostler.runtime.service import reload

LOG = logging.getLogger("tried")
TEXT = "a\nforged\r\x1b[2J\u2028"


@pytest.fixture
def running(tmp_path, monkeypatch):
    """Sets logging up as a service would, and gives its configuration."""
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    monkeypatch.setattr("oslo_log.log._fix_eventlet_logging", lambda: None)
    level = logging.root.level

    def start(text=""):
        conf = read(tmp_path, text)
        logs.setup(conf)
        return conf

    yield start
    for handler in logging.root.handlers:
        handler.close()
    logging.root.setLevel(level)
    LOG.setLevel(logging.NOTSET)


def read(folder, text):
    (folder / "a.conf").write_text(f"[DEFAULT]\nlog_file = {folder}/log\n{text}")
    return load("test", [f"--config-file={folder}/a.conf"])


@pytest.mark.parametrize("options", ["", "logging_default_format_string = %(message)s"])
def test_users_text_stays_on_its_line_even_in_a_traceback(running, tmp_path, options):
    running(options)
    LOG.info("Got %s", TEXT)
    try:
        raise ValueError(TEXT) from KeyError(TEXT)
    except ValueError:
        LOG.warning("While handling it")  # oslo.log adds the error to such a line
        LOG.exception("Failed on %s", TEXT)
    lines = (tmp_path / "log").read_bytes().decode().split("\n")
    assert all(line.isprintable() and not line.strip().startswith("forged") for line in lines)
    assert lines[0].endswith(r"Got a\nforged\r\x1b[2J\u2028")
    assert lines[-2] == r"    ValueError: a\nforged\r\x1b[2J\u2028"


def test_json_is_one_object_to_a_line(running, tmp_path):
    running("use_json = true")
    LOG.error("Got %s", TEXT, exc_info=ValueError(TEXT))
    (line,) = (tmp_path / "log").read_text().splitlines()
    assert json.loads(line)["message"] == f"Got {TEXT}"


def test_levels_are_reloaded_and_the_file_reopened(running, tmp_path):
    conf = running("default_log_levels = tried=ERROR")
    (tmp_path / "log").rename(tmp_path / "log.1")
    logs.reopen_files()
    assert (tmp_path / "log").exists()
    LOG.warning("first")
    report = reload(conf, lambda: read(tmp_path, "debug = true"), lambda: None)
    assert report == "Reloaded [DEFAULT] debug, [DEFAULT] default_log_levels."
    LOG.debug("second")
    log = (tmp_path / "log").read_text()
    assert ("first" in log, "second" in log) == (False, True)


def test_other_changes_are_named_without_their_values(running, tmp_path):
    conf = running()
    text = "[database]\nconnection = mysql://me:hunter2@db/x\n[network.lab]"
    for _ in range(2):
        assert reload(conf, lambda: read(tmp_path, text), lambda: None).endswith(
            "need a restart: [database] connection, [network.lab]."
        )
    assert conf.database.connection is None


@pytest.mark.parametrize("text", ["debgu = true", "default_log_levels = a=LOUD", "refused"])
def test_a_failed_reload_changes_nothing(running, tmp_path, text):
    def apply():
        if text == "refused":
            raise ConfigError("a rule refuses it")

    conf = running()
    good = "debug = true\n[filter_scheduler]\nram_weight_multiplier = -1"
    lines = good if text == "refused" else f"{text}\n{good}"
    assert reload(conf, lambda: read(tmp_path, lines), apply).startswith("Not reloaded")
    assert (conf.debug, conf.filter_scheduler.ram_weight_multiplier) == (False, 1)
    assert not LOG.isEnabledFor(logging.DEBUG)


def test_an_option_that_cannot_work_is_refused():
    with pytest.raises(ConfigError, match="publish_errors"):
        logs.setup(defaults(DEFAULT={"publish_errors": True}))
