"""The tests' own way to freeze a process."""

import subprocess
import sys

from tests.support.processes import freezing

_HOLD_UNTIL_THAWED = """
import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCONT])
from hostler.ledger.ledger import Ledger
with Ledger(sys.argv[1]).transaction():
    print("holds", flush=True)
    signal.sigwait([signal.SIGCONT])
    print("lets go", flush=True)
sys.stdin.read()
"""


def test_none_is_left_frozen_with_the_ledger(ledger, ledger_url):
    command = [sys.executable, "-c", _HOLD_UNTIL_THAWED, ledger_url]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        try:
            assert holder.stdout.readline() == b"holds\n"
            freezing.freeze(ledger, [holder.pid])
            assert freezing.is_frozen(holder.pid)
        finally:
            holder.kill()
        assert holder.stdout.read() == b"lets go\n"
