"""What tells this installation of the agent from another that bears its name."""

import hmac
import os
import secrets
from contextlib import suppress
from pathlib import Path

_MACHINE_ID = Path("/etc/machine-id")


def identity_of(state_path: Path) -> str:
    """A state folder that is copied to another machine gives another. Hold the folder's lock."""
    machine_id = b""
    with suppress(OSError):
        machine_id = _MACHINE_ID.read_bytes().strip()
    # A digest, because a machine's id is meant to stay on the machine.
    return hmac.new(_installation_id(state_path), machine_id, "sha256").hexdigest()[:32]


def _installation_id(state_path: Path) -> bytes:
    path = state_path / "compute-agent.id"
    path.touch(0o600)
    path.chmod(0o600)
    if stored := path.read_bytes().strip():
        return stored
    made = secrets.token_hex(16).encode()
    with path.open("wb") as file:
        file.write(made + b"\n")
        file.flush()
        os.fsync(file.fileno())
    return made
