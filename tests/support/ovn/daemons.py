"""The daemons and tools of Open vSwitch and OVN, kept to one folder."""

import subprocess
import tempfile
from pathlib import Path

from tests.support.private_servers.base import find_program
from tests.support.waiting import PATIENCE, until_really


class Daemons:
    """They run in `namespace`, if there is one, and end when `held` is closed."""

    def __init__(self, held, namespace=None):
        # A socket's path has at most 107 bytes, and pytest's folders are deep.
        self.folder = Path(held.enter_context(tempfile.TemporaryDirectory(None, "ovn-", "/tmp")))
        self.environment = {
            f"{suite}_{kind}DIR": str(self.folder)
            for suite in ("OVS", "OVN")
            for kind in ("RUN", "LOG", "DB", "SYSCONF")
        }
        self.processes, self._controls = {}, {}
        self._namespace = namespace
        held.callback(self.kill)

    def command(self, program, *arguments):
        """The words that run a program beside the daemons, where it finds their sockets."""
        settings = [f"{name}={value}" for name, value in self.environment.items()]
        words = ["env", *settings, find_program(program), *map(str, arguments)]
        return self._namespace.command(*words) if self._namespace else words

    def run(self, *words):
        done = subprocess.run(
            self.command(*words), capture_output=True, text=True, timeout=2 * PATIENCE
        )
        assert done.returncode == 0, f"{words} failed: {done.stderr}"
        return done.stdout.strip()

    def start(self, name, program, *arguments):
        """Return once it has its socket for `control`."""
        # The kernel ends it if the tests are killed.
        command = ["setpriv", "--pdeathsig=KILL", *self.command(program, *arguments)]
        with (self.folder / f"{name}.log").open("ab") as log:
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self.processes[name] = process
        self._controls[name] = self.folder / f"{program}.{process.pid}.ctl"

        def has_started():
            assert process.poll() is None, f"{name} did not start:\n{self.log(name)}"
            return self._controls[name].exists()

        until_really(has_started, f"{name} to start")

    def start_database(self, name, schema, *options):
        """It serves at NAME.sock, from NAME.db, which is made if it is missing."""
        file = self.folder / f"{name}.db"
        if not file.exists():
            self.run("ovsdb-tool", "create", file, f"/usr/share/{schema}.ovsschema")
        remote = f"--remote=punix:{self.folder}/{name}.sock"
        self.start(name, "ovsdb-server", file, remote, *options)
        self.control(name, "version")  # it answers from its main loop, so it listens by then

    def control(self, name, *words):
        return self.run("ovs-appctl", "-t", self._controls[name], *words)

    def signal(self, number, *names):
        for name in names or self.processes:
            self.processes[name].send_signal(number)

    def kill(self, *names):
        """Those named, or all."""
        for name in names or list(self.processes):
            process = self.processes.pop(name)
            process.kill()
            process.wait()

    def log(self, name):
        return (self.folder / f"{name}.log").read_text(errors="replace")
