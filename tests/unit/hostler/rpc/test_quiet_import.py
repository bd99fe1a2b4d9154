import os
import subprocess
import sys


def test_a_command_that_reaches_the_broker_prints_no_warning():
    plain = {name: value for name, value in os.environ.items() if name != "EVENTLET_NO_GREENDNS"}
    command = [sys.executable, "-c", "import hostler.cli.up, hostler.runtime.checks"]
    done = subprocess.run(command, env=plain, capture_output=True, text=True, check=True)
    assert done.stderr == ""
