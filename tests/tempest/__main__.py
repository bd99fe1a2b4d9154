"""Runs Tempest against a cloud of its own: `tox -e tempest`."""

import io
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import subunit
import testtools

from hostler.cli.client import Client
from tests.tempest import cloud, verdict

HERE = Path(__file__).parent
INCLUDE, EXCLUDE = HERE / "include.txt", HERE / "exclude.txt"
# More than there are cores, since each wait for a server is a sleep of a whole second.
WORKERS = 6
MOST_SECONDS = 900


def main():
    folder = Path(tempfile.mkdtemp(prefix="hostler-tempest-"))
    with cloud.running(folder / "cloud") as local, Client(**local.admin.auth(local.url)) as admin:
        faults = _run(cloud.configure(local, admin, folder))
        violations = admin.compute("GET", "/hostler/audit")["violations"]
    faults += [f"the audit found {violation}" for violation in violations]
    logs = sorted(local.state.log.glob("*.log"))
    faults += [f"a traceback in {log.name}" for log in logs if "Traceback" in log.read_text()]
    if faults:
        raise SystemExit("\n".join([*faults, f"The logs are in {folder}"]))
    shutil.rmtree(folder)


def _run(config):
    command = [_program("tempest"), "run", f"--concurrency={WORKERS}", f"--config-file={config}"]
    command += [f"--include-list={INCLUDE}", f"--exclude-list={EXCLUDE}"]
    code = subprocess.run(command, cwd=config.parent, timeout=MOST_SECONDS).returncode
    expected = verdict.expected_counts(INCLUDE.read_text())
    faults = verdict.faults(_statuses(config.parent), expected)
    return faults + ([f"tempest exited with {code}"] if code else [])


def _statuses(workspace):
    command = [_program("stestr"), "last", "--subunit"]
    stream = io.BytesIO(subprocess.run(command, cwd=workspace, stdout=subprocess.PIPE).stdout)
    tests = []
    result = testtools.StreamToDict(tests.append)
    result.startTestRun()
    subunit.ByteStreamToStreamResult(stream).run(result)
    result.stopTestRun()
    return {test["id"]: test["status"] for test in tests}


def _program(name):
    return Path(sys.executable).with_name(name)


main()
