"""Logging for a service. No text that is logged can start a line or steer a terminal."""

import copy
import logging
import traceback
from logging.handlers import WatchedFileHandler

from oslo_config import cfg
from oslo_log import formatters
from oslo_log import handlers as oslo_handlers
from oslo_log import log as oslo_logging

from hostler.model.errors import ConfigError
from hostler.runtime import green
from hostler.runtime.text import one_line

LOG = logging.getLogger(__name__)

_USUAL_FORMAT = (
    "%(asctime)s.%(msecs)03d %(process)d %(levelname)s %(name)s [-] %(instance)s%(message)s"
)
_FRAME = '  File "'
_NEVER_YIELDING = (logging.StreamHandler, oslo_handlers.ColorHandler, WatchedFileHandler)


def setup(conf: cfg.ConfigOpts) -> None:
    if conf.publish_errors:
        raise ConfigError("[DEFAULT] publish_errors is not supported: there are no notifications")
    levels = parse_levels(conf)
    try:
        oslo_logging.setup(conf, "hostler")
    except OSError as error:
        raise ConfigError(
            f"cannot log to {error.filename}: {error.strerror}; "
            "check [DEFAULT] log_file and log_dir"
        ) from None
    except (oslo_logging.LogConfigError, ValueError, TypeError) as error:
        raise ConfigError(f"the logging options in [DEFAULT] are wrong: {error}") from None
    set_levels(levels, {})
    for handler in _handlers():
        # JSON escapes by itself.
        if not isinstance(handler.formatter, formatters.JSONFormatter):
            handler.setFormatter(_OneLine(handler.formatter or logging.Formatter(), conf))
        if type(handler) in _NEVER_YIELDING:
            # oslo.log's lock, which green and native threads can share, is a pipe.
            handler.lock = green.native_lock()
    if not _may_name_threads(conf):
        logging.logThreads = logging.logMultiprocessing = False  # slow to find, and never shown


def _may_name_threads(conf: cfg.ConfigOpts) -> bool:
    formats = (
        conf.logging_default_format_string
        + conf.logging_context_format_string
        + conf.logging_debug_format_suffix
        + conf.logging_exception_prefix
    )
    shows_all = conf.log_config_append or conf.use_json or conf.use_journal
    return bool(shows_all) or "(thread" in formats or "(processName" in formats


def parse_levels(conf: cfg.ConfigOpts) -> dict[str, int]:
    """By logger. The root's name is empty."""
    if conf.log_config_append:
        return {}  # that file sets them
    levels = {"": logging.DEBUG if conf.debug else logging.INFO}
    for pair in conf.default_log_levels:
        name, _, level = pair.partition("=")
        number = int(level) if level.isdecimal() else logging.getLevelNamesMapping().get(level)
        if number is None:
            raise ConfigError(
                f"[DEFAULT] default_log_levels: {pair!r} is not like conductor.api=WARNING"
            )
        levels[name] = number
    return levels


def set_levels(levels: dict[str, int], earlier: dict[str, int]) -> None:
    for name, level in (dict.fromkeys(earlier, logging.NOTSET) | levels).items():
        logging.getLogger(name).setLevel(level)


def reopen_files() -> None:
    """A file that cannot be opened again stays open as it was."""
    for handler in _handlers():
        if isinstance(handler, logging.FileHandler):
            try:
                old = handler.setStream(handler._open())
            except OSError as error:
                LOG.error("Cannot reopen %s: %s", handler.baseFilename, error.strerror)
            else:
                if old:
                    old.close()


def _handlers() -> set[logging.Handler]:
    loggers = (logging.root, *logging.root.manager.loggerDict.values())
    return {each for logger in loggers for each in getattr(logger, "handlers", ())}


class _Usual(logging.Formatter):
    """Writes _USUAL_FORMAT."""

    _stamp = (0, "")  # a second, and its text

    def format(self, record: logging.LogRecord) -> str:
        second, text = self._stamp
        if second != int(record.created):
            text = self.formatTime(record, self.datefmt)
            self._stamp = int(record.created), text
        return (
            f"{text}.{int(record.msecs):03d} {record.process} {record.levelname} {record.name} "
            f"[-] {record.getMessage()}"
        )


class _OneLine(logging.Formatter):
    """Only the frames of a traceback take further lines."""

    def __init__(self, inner: logging.Formatter, conf: cfg.ConfigOpts) -> None:
        super().__init__()
        self._inner = self._for_routine = inner
        if not conf.log_config_append and conf.logging_default_format_string == _USUAL_FORMAT:
            # The same line at a fraction of oslo.log's cost, which counts at three lines a boot.
            self._for_routine = _Usual(datefmt=conf.log_date_format)

    def format(self, record: logging.LogRecord) -> str:
        formatter = self._for_routine if record.levelno == logging.INFO else self._inner
        if not (record.exc_info and (error := record.exc_info[1])):
            return one_line(formatter.format(record))
        bare = copy.copy(record)
        bare.exc_info = bare.exc_text = None
        lines = [formatter.format(bare)]
        for part in traceback.format_exception(error):
            text = part.strip("\n")
            lines += text.split("\n") if part.startswith(_FRAME) else [text]
        return "\n    ".join(map(one_line, lines))
