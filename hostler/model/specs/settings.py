"""A flavor's specs and an image's properties, each read by itself."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from hostler.model.errors import Invalid
from hostler.model.flavors import Flavor
from hostler.model.images import Image
from hostler.model.specs import vocabulary
from hostler.model.specs.values import Unreadable
from hostler.model.specs.vocabulary import HARDWARE, UNSERVED, NoTerm, Term

_MOST_NAMED = 12
_MOST_QUOTED = 64


class Setting(NamedTuple):
    key: str
    text: str
    value: Any
    of_image: bool = False

    def __str__(self) -> str:
        text = self.text if len(self.text) <= _MOST_QUOTED else self.text[:_MOST_QUOTED] + "..."
        return f"{'image property' if self.of_image else 'extra spec'} {self.key}={text}"


class Settings:
    def __init__(self, flavor: Flavor, image: Image) -> None:
        self.vcpus, self.memory_mb = flavor.vcpus, flavor.memory_mb
        self._families: dict[str, dict[str, list[Setting]]] = {}
        self._add(flavor.extra_specs, vocabulary.of_spec, of_image=False)
        self._add(image.properties, vocabulary.of_property, of_image=True)

    def family(self, family: str) -> Mapping[str, list[Setting]]:
        """By name, the flavor's before the image's."""
        return self._families.get(family, {})

    def pair(self, name: str, family: str = HARDWARE) -> tuple[Setting | None, Setting | None]:
        """The flavor's, and the image's."""
        sources = {one.of_image: one for one in self.family(family).get(name, ())}
        return sources.get(False), sources.get(True)

    def agreed(self, name: str, family: str = HARDWARE) -> Setting | None:
        """A setting that may be given more than once, if always with one value."""
        given = self.family(family).get(name)
        if not given:
            return None
        if any(one.value != given[0].value for one in given):
            raise refusal(given, "they must agree")
        return given[0]

    def _add(
        self, given: Mapping[str, str], term_of: Callable[[str], Term | NoTerm], of_image: bool
    ) -> None:
        unserved = []
        for key in sorted(given):
            term = term_of(key)
            if isinstance(term, Term):
                setting = read(term, key, given[key], of_image)
                self._families.setdefault(term.family, {}).setdefault(term.name, []).append(setting)
                if term.family == UNSERVED and setting.value:
                    unserved.append(key)
            elif term is NoTerm.UNKNOWN:
                unserved.append(key)
        if unserved:
            what = "imageRef: these properties" if of_image else "flavorRef: these extra specs"
            raise Invalid(f"{what} are not supported: {listed(unserved)}.")


def read(term: Term, key: str, text: str, of_image: bool = False) -> Setting:
    try:
        return Setting(key, text, term.read(text.strip()), of_image)
    except Unreadable as wanted:
        why = f"it must be {wanted}"
    except Invalid as error:
        why = str(error).removesuffix(".")
    raise refusal([Setting(key, text, None, of_image)], why)


def refusal(involved: Iterable[Setting | None], why: str) -> Invalid:
    names = listed([str(one) for one in dict.fromkeys(involved) if one])
    return Invalid(f"{names[0].upper()}{names[1:]}: {why}.")


def listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more
