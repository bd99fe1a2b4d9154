"""Signals that stop a command which has processes of its own to end first."""

import signal

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def interrupt_on_stop_signals() -> None:
    """The first one raises KeyboardInterrupt."""
    for number in _STOP_SIGNALS:
        # nohup ignores SIGHUP, and means it.
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _interrupt_once)


def ignore_stop_signals() -> None:
    """A signal must not cut the stopping short, or it would leave processes behind."""
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: None)


def _interrupt_once(*_: object) -> None:
    ignore_stop_signals()
    raise KeyboardInterrupt
