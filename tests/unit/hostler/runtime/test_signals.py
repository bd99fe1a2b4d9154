import signal

from hostler.runtime.service import _Signals


def test_no_signal_is_sent_to_the_socket_of_a_service_that_has_ended():
    signals = _Signals()
    del signals
    assert signal.set_wakeup_fd(-1) == -1
