import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_ci_and_tox_run_the_readmes_test_command():
    (command,) = re.findall(r"^\.venv/bin/(pytest.*)$", (ROOT / "README.md").read_text(), re.M)
    assert f"\n.venv/bin/{command} ||" in (ROOT / ".ci/run").read_text()
    assert f"commands = {command} {{posargs}}\n" in (ROOT / "tox.ini").read_text()
