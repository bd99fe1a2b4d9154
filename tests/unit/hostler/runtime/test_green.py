import subprocess
import sys

OUTLASTS_ITS_TIME = """
from hostler.runtime import green
green.patch()
import subprocess
try:
    subprocess.run(["sleep", "60"], capture_output=True, timeout=0.01)
except subprocess.TimeoutExpired:
    print("caught")
"""


def test_a_programs_timeout_can_be_caught_by_its_usual_name():
    done = subprocess.run([sys.executable, "-c", OUTLASTS_ITS_TIME], capture_output=True, text=True)
    assert done.stdout == "caught\n", done.stderr
