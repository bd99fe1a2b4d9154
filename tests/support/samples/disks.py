"""The smallest files that pass for disk images."""

import struct

MB, GB = 2**20, 2**30


def qcow2(virtual_size=GB, backing=b"", features=0, encryption=0, version=3):
    header = struct.pack(
        ">4sIQIIQI36xQ16xII",
        *(b"QFI\xfb", version, 256 if backing else 0, len(backing), 16, virtual_size),
        *(encryption, features, 4, 104),
    )
    return (header.ljust(256, b"\0") + backing).ljust(1024, b"\0")


def raw(size=1024, fill=b"disk"):
    return (fill * (size // len(fill) + 1))[:size]
