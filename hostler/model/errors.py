"""Errors whose message is written for the user, and is shown in place of a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self


class HostlerError(Exception):
    """The base of every expected failure."""

    type_name: str | None = None

    def named(self, type_name: str) -> Self:
        """Gives it Neutron's name for the error, by which clients of the Networking API act."""
        self.type_name = type_name
        return self


class ConfigError(HostlerError):
    """A file, option or flag is wrong. The message names it."""


MOST_PROBLEMS = 100


class ConfigErrors(ConfigError):
    """All that is wrong in some files, so that one round of edits can mend it."""

    def __init__(self, problems: list[str]) -> None:
        more = [f"only the first {MOST_PROBLEMS} errors are shown"]
        self.problems = problems[:MOST_PROBLEMS] + (more if problems[MOST_PROBLEMS:] else [])
        super().__init__(" | ".join(self.problems))


class Problems:
    """Gathers errors in files, and raises them together at the end of its `with` block."""

    def __init__(self) -> None:
        self._found: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if isinstance(error, ConfigError):
            self._add(error)
        elif error:
            return
        if self._found:
            raise ConfigErrors(list(dict.fromkeys(self._found))) from None

    @contextmanager
    def noted(self) -> Iterator[None]:
        """An error ends only this block, until there are too many to show."""
        try:
            yield
        except ConfigError as error:
            if len(self._found) >= MOST_PROBLEMS:
                raise
            self._add(error)

    def _add(self, error: ConfigError) -> None:
        self._found += error.problems if isinstance(error, ConfigErrors) else [str(error)]


class Invalid(HostlerError):
    """The request is malformed, or asks for something that is not served."""


class TooLarge(Invalid):
    """There is more data, or there are more things, than may be stored."""


class Unauthorized(HostlerError):
    """The password or the token is not good."""


class Forbidden(HostlerError):
    """The caller may not do this."""


class OverQuota(Forbidden):
    """The request would take a project past a quota."""

    type_name = "OverQuota"


class NotFound(HostlerError):
    """There is no such thing, as far as the caller may know."""


class Conflict(HostlerError):
    """The request does not suit the present state."""


class PreconditionFailed(Conflict):
    """The thing is not at the revision that the request was made for."""


class Unavailable(HostlerError):
    """The database, the broker or a peer did not answer. Trying again may work.

    `transient` is False if the server is there and has refused, so that waiting is of no use.
    `summary` is the cause in a few words that name no address, which anyone may be shown.
    """

    def __init__(
        self, *args: object, transient: bool | None = None, summary: str | None = None
    ) -> None:
        super().__init__(*args)
        self.transient, self.summary = transient, summary


class InDoubt(Unavailable):
    """The database fell silent during a commit, which may or may not have been made."""


class Recovering(Unavailable):
    """The ledger awaits a repair. The message names nothing that a user may not see."""


class Overloaded(HostlerError):
    """Too much accepted work is unfinished. Nothing was done, and trying later will work."""


def bad_field(name: str, wanted: str) -> Invalid:
    return Invalid(f"Invalid input for field/attribute {name or 'body'}: it must be {wanted}.")


def bad_parameter(name: str, wanted: str) -> Invalid:
    return Invalid(f"Invalid input for query parameter {name}: it must be {wanted}.")


def unknown_marker(marker: str) -> Invalid:
    return Invalid(f"Invalid input for query parameter marker: {marker} was not found.")
