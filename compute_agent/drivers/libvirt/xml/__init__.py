"""libvirt's XML."""

from xml.etree.ElementTree import Element, SubElement


def add(parent: Element, tag: str, text: object = None, /, **attributes: object) -> Element:
    """Attributes of None are left out."""
    given = {name: str(value) for name, value in attributes.items() if value is not None}
    element = SubElement(parent, tag, given)
    if text is not None:
        element.text = str(text)
    return element
