"""Options of the conductors' image store, and of the agents' caches."""

from oslo_config.cfg import Opt

from hostler.conf import types

IMAGES = [
    Opt(
        "store_path",
        types.PATH,
        help="The folder of image data, which all conductors must share. If unset, images in "
        "state_path.",
    ),
    Opt(
        "max_size_mb",
        types.integer(1),
        default=102_400,
        help="The largest image file that may be uploaded, in MiB.",
    ),
    Opt(
        "max_per_project",
        types.integer(1),
        default=1000,
        help="The most images that one project may have.",
    ),
    Opt(
        "max_project_size_mb",
        types.integer(1),
        default=512_000,
        help="The most MiB that one project's images may take in the store.",
    ),
    Opt(
        "reserved_disk_mb",
        types.integer(16),
        help="The MiB that uploads leave free on the store's disk. If unset, a tenth of the disk, "
        "but at least 16 and at most 1024.",
    ),
    Opt(
        "agent_url",
        types.HTTP_URL,
        help="The base URL at which agents reach the conductors, to fetch images. Conductors read "
        "this. If unset, [api] public_url, or else this conductor's own address.",
    ),
    Opt(
        "ca_file",
        types.PATH,
        help="The certificates, in PEM, by which an agent verifies agent_url. If unset, the "
        "machine's own.",
    ),
    Opt(
        "cache_size_mb",
        types.integer(0),
        default=20_480,
        help="The most MiB of images that an agent keeps for later builds.",
    ),
    Opt(
        "fetch_timeout",
        types.SECONDS,
        default=60.0,
        help="Seconds for which an agent keeps trying a download that makes no progress.",
    ),
]
