"""Takes values from a template, and keeps count, so that all that was not taken is warned of."""

import re
from collections.abc import Callable, Iterator
from typing import TypeVar

from hostler.model.errors import Invalid
from hostler.model.specs.values import MOST_AMOUNT
from hostler.model.syntax import quoted
from hostler.templates.parsing import Attribute

T = TypeVar("T")

_WHY_NOT = {
    "RAW": "Hostler passes no raw text to a hypervisor",
    "HAIZEA/GROUP": "for several servers in one lease, use --count",
}


class Section:
    """The whole template, or one of its vectors."""

    def __init__(self, attributes: tuple[Attribute, ...], name: str = "", line: int = 0) -> None:
        self._attributes, self.name, self.line = attributes, name, line
        self._taken: dict[int, Section | None] = {}  # by position
        self._notes: list[tuple[int, str]] = []
        self._dropped = False

    def text(self, *names: str) -> str | None:
        return self.read(str, *names)

    def whole(self, name: str) -> int | None:
        return self.read(_whole, name)

    def read(self, reader: Callable[[str], T], *names: str) -> T | None:
        """The first value of the first of these names that has one. A blank value is none."""
        for name in names:
            for position, one in self._named(name):
                where = f"line {one.line}, column {one.column}: {self._path(name)}"
                if not isinstance(one.value, str):
                    raise Invalid(f"{where} takes one value, not a vector.")
                self._taken[position] = None
                if text := one.value.strip():
                    try:
                        return reader(text)
                    except Invalid as error:
                        raise Invalid(f"{where}: {error}") from None
        return None

    def vectors(self, name: str) -> Iterator["Section"]:
        """Each counts as taken once it has been yielded."""
        for position, one in self._named(name):
            if isinstance(one.value, tuple):
                vector = self._taken[position] = Section(one.value, name, one.line)
                yield vector
            elif one.value.strip():
                raise Invalid(
                    f"line {one.line}, column {one.column}: {name} takes a vector, "
                    f"as in {name} = [ KEY = value ]."
                )

    def vector(self, name: str) -> "Section":
        return next(self.vectors(name), Section((), name))

    def peek(self, name: str) -> str:
        """A value that is only looked at, and so is still warned of."""
        return next((one.value for _, one in self._named(name) if isinstance(one.value, str)), "")

    def warn(self, words: str, about: str | None = None) -> None:
        """`about` names one of its attributes, for the line."""
        lines = (one.line for one in self._attributes if one.name == about)
        self._notes.append((next(lines, self.line), words))

    def drop(self, why: str) -> None:
        """Nothing of this vector is applied."""
        self._dropped = True
        self.warn(f"{self.name} is not applied: {why}.")

    def warnings(self) -> list[str]:
        notes = sorted(self._all_notes(), key=lambda note: note[0])
        return [f"line {line}: {words}" if line else words for line, words in notes]

    def _all_notes(self) -> Iterator[tuple[int, str]]:
        yield from self._notes
        if self._dropped:
            return
        used = {self._attributes[position].name for position in self._taken}
        for position, one in enumerate(self._attributes):
            if position not in self._taken:
                path = self._path(one.name)
                why = "only the first counts" if one.name in used else _WHY_NOT.get(path)
                yield one.line, f"{path} is not applied{f': {why}' if why else ''}."
            elif vector := self._taken[position]:
                yield from vector._all_notes()

    def _named(self, name: str) -> Iterator[tuple[int, Attribute]]:
        return ((at, one) for at, one in enumerate(self._attributes) if one.name == name)

    def _path(self, name: str) -> str:
        return f"{self.name}/{name}" if self.name else name


def _whole(text: str) -> int:
    if not (re.fullmatch(r"[0-9]{1,10}", text) and 1 <= int(text) <= MOST_AMOUNT):
        raise Invalid(f"expected a whole number from 1 to {MOST_AMOUNT:,}, not {quoted(text)}.")
    return int(text)
