"""Logging for a service."""

import logging

from oslo_config import cfg
from oslo_log import log as oslo_logging

from hostler.model.errors import ConfigError
from hostler.runtime.text import one_line


def setup(conf: cfg.ConfigOpts) -> None:
    try:
        oslo_logging.setup(conf, "hostler")
    except OSError as error:
        raise ConfigError(
            f"cannot log to {error.filename}: {error.strerror}; "
            "check [DEFAULT] log_file and log_dir"
        ) from None
    except (oslo_logging.LogConfigError, ValueError, TypeError) as error:
        raise ConfigError(f"the logging options in [DEFAULT] are wrong: {error}") from None
    for handler in logging.getLogger().handlers:
        handler.addFilter(_keep_on_one_line)


def _keep_on_one_line(record: logging.LogRecord) -> bool:
    try:
        message = record.getMessage()
    except (TypeError, ValueError, KeyError):
        return True  # the handler reports a bad format, and a filter must not raise
    record.msg, record.args = one_line(message), ()
    return True
