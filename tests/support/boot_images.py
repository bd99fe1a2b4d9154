"""Disk images whose whole system is a boot sector. Each writes a line to the serial port."""

import hashlib

from hostler.model.guest_specs import ImageSource

_LOADED_AT = 0x7C00
_ARM_POWER_BUTTON = "ba0206 b80001 ef"  # out PM1_EN, PWRBTN
_WRITE = "baf803 ac 84c0 7403 ee ebf8"  # out COM1, each byte from SI up to a zero

# What it does after that.
DEAF = "fb f4 ebfc"  # halt for ever
POWERS_OFF = "ba0406 b80020 ef " + DEAF  # out PM1_CNT, SLP_EN
OBEYS = "ba0006 fb f4 ed f6c401 74f8 " + POWERS_OFF  # halt until PM1_STS has PWRBTN
PANICS = "ba0505 b001 ee " + DEAF  # out pvpanic, 1
COUNTS = "31db 88d8 240f 0441 ee 43 fb f4 ebf4"  # out COM1, the next of A to P at each tick


def boot_image(line, then=OBEYS):
    # xor ax, ax; mov ds, ax; cld; mov si, line
    start, rest = bytes.fromhex("31c0 8ed8 fc be"), bytes.fromhex(_ARM_POWER_BUTTON + _WRITE + then)
    line_at = _LOADED_AT + len(start) + 2 + len(rest)
    code = start + line_at.to_bytes(2, "little") + rest + f"{line}\n".encode()
    # The BIOS does not boot a disk of one sector.
    return (code.ljust(510, b"\0") + b"\x55\xaa").ljust(2**20, b"\0")


def cached(state_path, data, disk_format="raw"):
    """An image that is in this agent's cache already, so that nothing need serve it."""
    sha512 = hashlib.sha512(data).hexdigest()
    entry = state_path / "image-cache" / f"{sha512}.{disk_format}"
    if not entry.exists():
        entry.parent.mkdir(parents=True, exist_ok=True)
        entry.write_bytes(data)
    return ImageSource(
        id="image", disk_format=disk_format, size=len(data), sha512=sha512, url="", ticket=""
    )
