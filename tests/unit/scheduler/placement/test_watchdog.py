import resource
import signal

from scheduler.placement import watchdog


def test_no_request_is_blamed_for_old_memory_while_no_descriptor_is_free(monkeypatch):
    handlers = {}
    monkeypatch.setattr(signal, "signal", handlers.__setitem__)
    for name in ("siginterrupt", "setitimer"):
        monkeypatch.setattr(signal, name, lambda *_: None)
    monkeypatch.setattr(watchdog, "_armed", False)
    monkeypatch.setattr(watchdog, "MOST_GROWTH_MB", 16)
    peak = bytearray(b"x") * (64 << 20)
    del peak
    watchdog.arm()

    guard, limits = watchdog.Watchdog(), resource.getrlimit(resource.RLIMIT_NOFILE)
    with guard.limiting(1):
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
        try:
            handlers[signal.SIGVTALRM]()
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert guard.verdict(1) is None
