"""The fields that an owner may set at creation, and change by an update or a rebuild."""

import base64
from ipaddress import IPv6Address

from conductor.api.framework import fields
from conductor.api.framework.fields import Schema
from conductor.api.framework.routes import Json, Request
from conductor.servers import admin_passwords
from conductor.servers.operations import MOST_METADATA_ITEMS, MOST_TAGS, Edit
from hostler.model.errors import bad_field
from hostler.model.hosts import FRESH_DISK_KEY, FRESH_DISK_VALUE

MOST_TAG_CHARACTERS = 60

METADATA = fields.mapping(
    fields.matching(r"[a-zA-Z0-9_:. -]+", "1 to 255 letters, digits, spaces or any of -_:."),
    fields.text(),
    MOST_METADATA_ITEMS,
) | {"properties": {FRESH_DISK_KEY: fields.choice(FRESH_DISK_VALUE)}}
TAG_FORM = f"1 to {MOST_TAG_CHARACTERS} characters, with no comma or slash"
TAGS = fields.array(fields.matching("[^,/]+", TAG_FORM, MOST_TAG_CHARACTERS), MOST_TAGS)

UNSUPPORTED = {"personality": "file injection"}
ADMIN_PASS = fields.text()

_DNS_LABEL = "[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?"
_LABEL_OF_FIELD = {
    "description": "description",
    "metadata": "metadata",
    "accessIPv4": "access_ipv4",
    "accessIPv6": "access_ipv6",
}


def editable_fields(version: int) -> dict[str, Schema]:
    hostname = fields.matching(_DNS_LABEL, "one DNS label", most=63)
    if version >= 94:
        hostname = fields.matching(rf"{_DNS_LABEL}(\.{_DNS_LABEL})*", "a DNS name")
    return {
        "name": fields.NAME,
        "OS-DCF:diskConfig": fields.choice("AUTO", "MANUAL"),
        "accessIPv4": fields.text() | {"format": "ipv4-or-empty", "description": "an IPv4 address"},
        "accessIPv6": fields.text() | {"format": "ipv6-or-empty", "description": "an IPv6 address"},
        "description": fields.since(19, fields.nullable(fields.text())),
        "hostname": fields.since(90, hostname),
    }


MOST_USER_DATA = 65_535  # characters of base64
USER_DATA = fields.text(0, MOST_USER_DATA) | {
    "description": f"base64 of at most {MOST_USER_DATA} characters"
}


def decoded(user_data: str | None, field: str) -> bytes | None:
    """Line breaks are passed over, since `base64` writes them. Empty user data is none."""
    if user_data is None:
        return None
    try:
        return base64.b64decode("".join(user_data.split()), validate=True) or None
    except ValueError:
        raise bad_field(field, USER_DATA["description"]) from None


def admin_pass(request: Request, given: Json) -> tuple[str, str | None]:
    """The one that is given, or else a new one: for the reply, and sealed for the ledger."""
    password = given["adminPass"] if "adminPass" in given else admin_passwords.generate()
    return password, request.manager.admin_passwords.seal(password)


def edit_of(given: Json) -> Edit:
    changes = {label: given[field] for field, label in _LABEL_OF_FIELD.items() if field in given}
    if given.get("accessIPv6"):
        changes["access_ipv6"] = str(IPv6Address(given["accessIPv6"]))
    if "OS-DCF:diskConfig" in given:
        changes["auto_disk_config"] = given["OS-DCF:diskConfig"] == "AUTO"
    return Edit(given.get("name"), given.get("hostname"), changes)
