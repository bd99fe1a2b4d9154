"""In a process of its own, since it needs green threads."""

import subprocess
import sys

BESIDE_A_BYSTANDER = """
from hostler.runtime import green
green.patch()
import sys, threading, time
import sqlalchemy as sa
from hostler.ledger.ledger import Ledger
from hostler.runtime import timeslice

timeslice.enable()
rounds = []

def bystander():
    while True:
        rounds.append(None)
        time.sleep(0)

threading.Thread(target=bystander, daemon=True).start()
"""
LONG_STATEMENT = """
timeslice.SLICE_SECONDS = 1e-6
ledger = Ledger(sys.argv[1])
COUNT = sa.text(
    "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 20000) "
    "SELECT count(*) FROM n"
)
for opened in (ledger.read, ledger.snapshot, ledger.transaction):
    with opened() as db:
        before = len(rounds)
        print(db.execute(COUNT).scalar(), min(len(rounds) - before, 10))
"""
TWO_JOBS = """
import eventlet

def waits(job):
    before = len(rounds)
    job()
    return len(rounds) > before

def long_job():
    timeslice.pause()
    now[0] += 1
    timeslice.pause()

@timeslice.uninterrupted()
def worker():
    with timeslice.uninterrupted():
        pass
    long_job()

now = [0.0]
time.perf_counter = lambda: now[0]
# They start in one round, so the short job finds the slice spent.
jobs = [eventlet.spawn(waits, job) for job in (worker, timeslice.pause, long_job)]
print(*(job.wait() for job in jobs))
"""


def printed_by(script, *arguments):
    command = [sys.executable, "-c", BESIDE_A_BYSTANDER + script, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_others_run_during_a_long_sqlite_read_but_not_under_the_write_lock(ledger_url):
    assert printed_by(LONG_STATEMENT, ledger_url) == "20000 10\n20000 10\n20000 0\n"


def test_only_a_job_that_has_itself_run_long_and_holds_up_nobody_pauses():
    assert printed_by(TWO_JOBS).split() == ["False", "False", "True"]
