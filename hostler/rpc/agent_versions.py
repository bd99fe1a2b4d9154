"""What agents of each version understand.

A message bears the lowest version that can carry it out, so that an older agent takes all that it
can, and no more. docs/upgrades.md has the rules for a new version.
"""

from functools import lru_cache
from typing import Any

from hostler.model.errors import Conflict
from hostler.model.guests import Command, Verb

VERSION = "1.0"  # of this release's agent
OLDEST = "1.0"  # that this release's conductor serves

# The version that brought each of these.
METHODS = {"perform": "1.0", "console_log": "1.0", "examine": "1.0"}
VERBS = {
    Verb.BUILD: "1.0",
    Verb.REBUILD: "1.0",
    Verb.DESTROY: "1.0",
    Verb.START: "1.0",
    Verb.STOP: "1.0",
    Verb.REBOOT: "1.0",
    Verb.HARD_REBOOT: "1.0",
    Verb.SUSPEND: "1.0",
    Verb.WAKE: "1.0",
    Verb.PREPARE: "1.0",
    Verb.SEND: "1.0",
    Verb.ARRIVE: "1.0",
    Verb.DISCARD: "1.0",
    Verb.COMMIT: "1.0",
    Verb.RESTORE: "1.0",
}
# Fields of a command, such as "guest.swap_mb", that an older agent would skip and must not.
FIELDS: dict[str, str] = {}


@lru_cache(maxsize=64)
def _number(version: str) -> tuple[int, int]:
    major, _, minor = version.partition(".")
    return (int(major), int(minor)) if major.isdecimal() and minor.isdecimal() else (0, 0)


def understands(version: str, needed: str) -> bool:
    has, needs = _number(version), _number(needed)
    return has[0] == needs[0] and has >= needs


def needed_for(command: Command) -> str:
    needed = VERBS[command.verb]
    for path, since in FIELDS.items():
        if _number(since) > _number(needed) and _is_set(command, path):
            needed = since
    return needed


def require(version: str, needed: str, action: str) -> None:
    """Refuse an action that the host's agent is too old for. A server's owner may read this."""
    if not understands(version, needed):
        raise Conflict(
            f"Cannot {action} until the host's compute agent is upgraded: it speaks version "
            f"{version}, and this needs {needed}."
        )


def objection_to(version: str) -> str | None:
    """Why this release's conductor does not serve such an agent."""
    if understands(version, OLDEST):
        return None
    return (
        f"this agent speaks version {version[:20]}, and the conductors serve {OLDEST} to "
        f"{VERSION}. Install the conductors' release here; guests are left as they are"
    )


def _is_set(value: Any, path: str) -> bool:
    for name in path.split("."):
        value = getattr(value, name, None)
    return bool(value)
