"""Letting QEMU, which runs as a user of its own, at files that nobody else may read."""

import errno
import os
import stat
import struct
from pathlib import Path
from typing import NamedTuple

_READ, _PASS = 4, 1
# Linux's form of a POSIX access list, from linux/posix_acl_xattr.h and linux/posix_acl.h.
_ATTRIBUTE, _VERSION, _NO_ID = "system.posix_acl_access", 2, 0xFFFFFFFF
_OWNER, _USER, _GROUP, _MASK, _OTHERS = 0x01, 0x02, 0x04, 0x10, 0x20


class Account(NamedTuple):
    uid: int
    gid: int


def share_with(qemu: Account | None, path: Path) -> bool:
    """Let QEMU alone read the file, or pass through the folder, beside its owner.

    False, with nothing changed, if there are no access lists and it cannot have QEMU's group.
    """
    found = path.stat()
    own, granted = (0o7, _PASS) if stat.S_ISDIR(found.st_mode) else (_READ, _READ)
    if qemu is None or qemu.uid in (0, found.st_uid):
        path.chmod(own << 6)
        return True
    entries = (
        (_OWNER, own, _NO_ID),
        (_USER, granted, qemu.uid),
        (_GROUP, 0, _NO_ID),
        (_MASK, granted, _NO_ID),
        (_OTHERS, 0, _NO_ID),
    )
    value = struct.pack("<I", _VERSION) + b"".join(struct.pack("<HHI", *e) for e in entries)
    try:
        os.setxattr(path, _ATTRIBUTE, value)
        return True
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
    if found.st_gid != qemu.gid:
        try:
            os.chown(path, -1, qemu.gid)
        except PermissionError:
            return False
    path.chmod(own << 6 | granted << 3)
    return True
