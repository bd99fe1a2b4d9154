"""The probe in a starved process, whose probe gets one turn in each slice of the wait."""

import itertools
from types import SimpleNamespace

import pytest

from hostler.ledger.engine import liveness_probe


def hangs_up(monkeypatch, *probes):
    """Each probe is the turns that it needs, of a second each, and whether it then succeeds."""
    clock, script, hung_up = [0.0], iter(probes), []
    monkeypatch.setattr(liveness_probe, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    watcher = liveness_probe.LivenessProbe("db", lambda: None, lambda: hung_up.append(True))
    watcher.stop()

    def send_probe():
        (needed, succeeds), turns = next(script, (1000, False)), itertools.count(1)

        def probe():
            clock[0] += needed
            if not succeeds:
                raise OSError

        def wait(_seconds=None):
            if over := next(turns) >= needed:
                watcher._probe = probe
                watcher._try(SimpleNamespace(set=lambda: None))
            return over

        return SimpleNamespace(wait=wait)

    watcher._send_probe = send_probe
    watcher._ask()
    assert watcher.frozen == bool(hung_up)
    return watcher.frozen


@pytest.mark.parametrize(
    ("probes", "frozen"),
    [
        pytest.param([(20, True)], False, id="a slow login"),
        pytest.param([(5, False), (20, True)], False, id="a timeout and then an answer"),
        pytest.param([(1, False)], False, id="a refusal"),
        pytest.param([(5, False)] * 20, True, id="nothing but timeouts"),
        pytest.param([], True, id="silence"),
    ],
)
def test_only_lasting_silence_is_a_freeze(monkeypatch, probes, frozen):
    assert hangs_up(monkeypatch, *probes) is frozen
