"""Runs Tempest against a cloud of its own: `tox -e tempest`."""

import io
import shutil
import subprocess
import tempfile
from pathlib import Path

import subunit
import testtools

from tests.tempest import cloud, verdict

HERE = Path(__file__).parent
# Each run has a configuration, an include list and an exclude list. They share the cloud.
RUNS = [
    (HERE / "tempest.conf", HERE / "include.txt", HERE / "exclude.txt"),
    (HERE / "own-accounts.conf", HERE / "own-accounts.txt", HERE / "exclude.txt"),
]
MOST_SECONDS = 900


def main():
    folder = Path(tempfile.mkdtemp(prefix="hostler-tempest-"))
    state, faults = folder / "cloud", []
    with cloud.running(state):
        for template, include, exclude in RUNS:
            workspace = folder / template.stem
            workspace.mkdir()
            faults += _run(cloud.configure(state, template, workspace), include, exclude)
        if not cloud.audit_is_clean(state):
            faults.append("the audit is not clean")
    logs = sorted(state.glob("log/*.log"))
    faults += [f"a traceback in {log.name}" for log in logs if "Traceback" in log.read_text()]
    if faults:
        raise SystemExit("\n".join([*faults, f"The logs are in {folder}"]))
    shutil.rmtree(folder)


def _run(config, include, exclude):
    # Serial, since the tests share accounts and some need an empty host.
    command = [cloud.program("tempest"), "run", "--serial", f"--config-file={config}"]
    command += [f"--include-list={include}", f"--exclude-list={exclude}"]
    code = subprocess.run(command, cwd=config.parent, timeout=MOST_SECONDS).returncode
    expected = verdict.expected_counts(include.read_text())
    faults = verdict.faults(_statuses(config.parent), expected)
    return faults + ([f"tempest exited with {code}"] if code else [])


def _statuses(workspace):
    command = [cloud.program("stestr"), "last", "--subunit"]
    stream = io.BytesIO(subprocess.run(command, cwd=workspace, stdout=subprocess.PIPE).stdout)
    tests = []
    result = testtools.StreamToDict(tests.append)
    result.startTestRun()
    subunit.ByteStreamToStreamResult(stream).run(result)
    result.stopTestRun()
    return {test["id"]: test["status"] for test in tests}


main()
