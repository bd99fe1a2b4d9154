"""libvirt's XML."""

from xml.etree.ElementTree import Element, SubElement


def add(parent: Element, tag: str, text: object = None, /, **attributes: object) -> Element:
    """Attributes of None are left out."""
    given = {name: str(value) for name, value in attributes.items() if value is not None}
    element = SubElement(parent, tag, given)
    if text is not None:
        element.text = str(text)
    return element


def child(parent: Element, tag: str) -> Element:
    """The one that it has, or else a new one."""
    found = parent.find(tag)
    return add(parent, tag) if found is None else found


def drop(parent: Element, *tags: str) -> None:
    for element in [each for each in parent if each.tag in tags]:
        parent.remove(element)
