"""In a process of its own, since it needs green threads."""

import subprocess
import sys

LONG_STATEMENT = """
from hostler.runtime import green
green.patch()
import sys, threading, time
import sqlalchemy as sa
from hostler.ledger.ledger import Ledger
from hostler.runtime import timeslice

timeslice.enable()
timeslice.SLICE_SECONDS = 1e-6
ledger, rounds = Ledger(sys.argv[1]), []
COUNT = sa.text(
    "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 20000) "
    "SELECT count(*) FROM n"
)

def bystander():
    while True:
        rounds.append(None)
        time.sleep(0)

threading.Thread(target=bystander, daemon=True).start()
for opened in (ledger.read, ledger.snapshot, ledger.transaction):
    with opened() as db:
        before = len(rounds)
        print(db.execute(COUNT).scalar(), min(len(rounds) - before, 10))
"""


def test_others_run_during_a_long_sqlite_read_but_not_under_the_write_lock(ledger_url):
    command = [sys.executable, "-c", LONG_STATEMENT, ledger_url]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.stdout == "20000 10\n20000 10\n20000 0\n", done.stderr
