"""Runs a command, prints its pid, and reaps it and every orphan that it leaves.

QEMU daemonizes, and libvirt waits for a killed one until its pid has gone. The init of a container
may take seconds to reap an orphan, and every stop of a guest would take as long.
"""

import ctypes
import os
import sys
from contextlib import suppress

PR_SET_CHILD_SUBREAPER = 36

if __name__ == "__main__":
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    output_to_stderr = [(os.POSIX_SPAWN_DUP2, 2, 1)]
    pid = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=output_to_stderr)
    print(pid, flush=True)
    with suppress(ChildProcessError):
        while True:
            os.wait()
