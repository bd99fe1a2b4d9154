"""XML as a tree that remembers its lines. Names are folded to lower case, and text is dropped."""

from xml.parsers import expat

from msgspec import Struct

MAX_DEPTH = 16
_MOST_SHOWN = 40


class Unreadable(Exception):
    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(cause)
        self.line = line


class Element(Struct, frozen=True):
    tag: str
    line: int
    attributes: dict[str, str]
    children: list["Element"]

    def error(self, cause: str) -> Unreadable:
        return Unreadable(f"<{self.tag[:_MOST_SHOWN]}> {cause}", self.line)

    def allow(self, children: str = "", attributes: str = "") -> None:
        """Refuses all but the children and attributes that are named, with spaces between."""
        for child in self.children:
            if child.tag not in children.split():
                raise child.error(f"is not supported in <{self.tag}>")
        for name in self.attributes:
            if name not in attributes.split():
                raise self.error(f"has the attribute {shown(name)}, which is not supported")

    def all(self, tag: str) -> list["Element"]:
        return [child for child in self.children if child.tag == tag]

    def optional(self, tag: str) -> "Element | None":
        found = self.all(tag)
        if len(found) > 1:
            raise found[1].error(f"is given twice in <{self.tag}>")
        return found[0] if found else None

    def one(self, tag: str) -> "Element":
        if (found := self.optional(tag)) is None:
            raise self.error(f"has no <{tag}>")
        return found

    def attribute(self, name: str) -> str:
        if name not in self.attributes:
            raise self.error(f"has no {name}")
        return self.attributes[name]


def shown(text: str) -> str:
    return repr(text[:_MOST_SHOWN])


def parse_document(text: str) -> Element:
    from_first_tag = text.lstrip()  # XML allows no blank before its declaration
    skipped = text.count("\n", 0, len(text) - len(from_first_tag))
    parser = expat.ParserCreate()
    open_elements = [Element("", 0, {}, [])]

    def line() -> int:
        return parser.CurrentLineNumber + skipped

    def start(tag: str, attributes: dict[str, str]) -> None:
        if len(open_elements) > MAX_DEPTH:
            raise Unreadable(f"elements nest deeper than the limit of {MAX_DEPTH}", line())
        folded = {name.lower(): value.strip() for name, value in attributes.items()}
        element = Element(tag.lower(), line(), folded, [])
        if len(folded) < len(attributes):
            raise element.error("has an attribute twice")
        open_elements[-1].children.append(element)
        open_elements.append(element)

    def refuse_doctype(*_: object) -> None:
        # Entities, which can grow without bound or name other files, are only declared there.
        raise Unreadable("a DOCTYPE is not allowed", line())

    parser.StartElementHandler = start
    parser.EndElementHandler = lambda _: open_elements.pop()
    parser.StartDoctypeDeclHandler = refuse_doctype
    try:
        parser.Parse(from_first_tag, True)
    except expat.ExpatError as error:
        cause = expat.ErrorString(error.code)
        raise Unreadable(f"not XML: {cause}", error.lineno + skipped) from None
    return open_elements[0].children[0]
