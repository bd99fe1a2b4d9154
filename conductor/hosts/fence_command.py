"""Runs the operator's fence command."""

import os
import shlex
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress

from oslo_config.cfg import ConfigOpts

from hostler.model.errors import ConfigError

_MOST_OUTPUT_BYTES = 1000


class FenceCommand:
    def __init__(self, conf: ConfigOpts) -> None:
        self._timeout: float = conf.fencing.timeout
        try:
            self.program, *self._arguments = shlex.split(conf.fencing.command)
        except ValueError as error:
            raise ConfigError(f"[fencing] command cannot be split into words: {error}") from None
        if shutil.which(self.program) is None:
            raise ConfigError(f"[fencing] command: {self.program} is no program that can be run")

    def run(self, host: str) -> str | None:
        """How it failed, or None if the host is off."""
        # A file, since a child that the command leaves behind would hold a pipe open.
        with tempfile.TemporaryFile() as output:
            try:
                process = subprocess.Popen(
                    [self.program, *self._arguments, host],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                    start_new_session=True,
                )
            except OSError as error:
                return f"It could not be run: {error.strerror}."
            try:
                if (status := process.wait(self._timeout)) == 0:
                    return None
                failure = f"It exited with {status}."
            except subprocess.TimeoutExpired:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
                failure = f"It did not end in {self._timeout:g} s."
            output.seek(max(0, output.seek(0, os.SEEK_END) - _MOST_OUTPUT_BYTES))
            said = " ".join(output.read(_MOST_OUTPUT_BYTES).decode(errors="replace").split())
        return f"{failure} It said {said!r}" if said else failure
