"""The columns of the fleet's table. All share one table, so that a subset costs one gather."""

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from hostler.model.hosts import CpuInfo

Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
Scores = NDArray[np.float64]

# The resources, in the order of Amounts' fields.
CPU, MEMORY, DISK = range(3)

# Each of these is the first of three columns, one for each resource.
FREE, SPARE, CAPACITY, TOTAL, WHOLE = 0, 3, 8, 11, 14
CLAIMS, BUILDS = 6, 7
CLAIMED = slice(0, 8)  # all that a plain claim changes
FAILED_BUILDS, DISABLED, HEARD, FORCED_DOWN = range(17, 21)
ZONE, RACK, LABELS, TRAITS, PLATFORM, NETWORKS, LOST_CELL, COUNT = range(21, 29)


class Platform(Struct, frozen=True):
    architecture: str
    hypervisor_type: str
    hypervisor_version: int
    cpu_info: CpuInfo
    machine_types: tuple[str, ...] | None = None
    cpu_models: tuple[str, ...] | None = None
