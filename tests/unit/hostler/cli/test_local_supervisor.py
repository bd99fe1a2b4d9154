import sys

from hostler.cli.local import supervisor as local_supervisor
from hostler.cli.local.child import Program
from hostler.cli.local.state import StateDir
from hostler.cli.local.supervisor import Supervisor
from tests.support.waiting import until

# It writes a line, and another once its log has been emptied.
WRITER = """
import os, time
os.write(1, b"a long first line\\n")
while os.fstat(1).st_size:
    time.sleep(0.01)
os.write(1, b"short\\n")
time.sleep(60)
"""


def test_a_long_log_is_set_aside_and_its_process_writes_on(tmp_path, monkeypatch):
    monkeypatch.setattr(local_supervisor, "MAX_LOG_BYTES", 10)
    monkeypatch.setattr(local_supervisor, "ROTATION_INTERVAL", 0)
    state = StateDir(tmp_path)
    state.create()
    log, older = state.log / "writer-1.log", state.log / "writer-1.log.1"
    older.write_text("the one before")
    supervisor = Supervisor(state)
    try:
        supervisor.launch([Program("writer-1", [sys.executable, "-c", WRITER])])
        until(lambda: log.read_bytes() == b"short\n", log.read_bytes)
    finally:
        supervisor.stop()
    assert older.read_text() == "a long first line\n"
    assert older.stat().st_mode & 0o077 == 0
