"""The benchmarks still work. No time is judged here."""

import subprocess
import sys
from pathlib import Path

from benchmarks import flags
from benchmarks.load import rows


def test_a_quick_run_boots_servers_and_writes_its_figures(tmp_path):
    output = tmp_path / "run.json"
    command = [sys.executable, "-m", "benchmarks", "boots", "--quick", "--json", output]

    run = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)

    assert run.returncode == 0, run.stderr
    results = flags.results(str(output))
    assert results.find(rows.HOSTS).value == 3
    assert results.find("Boots that failed").value == 0
    for name in (rows.RATE, rows.LATENCY, f"{rows.CPU}: conductor"):
        assert results.find(name) and name in run.stdout
