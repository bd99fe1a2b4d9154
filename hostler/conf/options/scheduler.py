"""Options of placement."""

from oslo_config.cfg import Opt

from hostler.conf import types

SCHEDULER = [
    Opt(
        "max_attempts",
        types.integer(1, 1000),
        default=3,
        help="How many hosts a build may be tried on.",
    ),
]

FILTER_SCHEDULER = [
    Opt(
        "host_subset_size",
        types.integer(1),
        default=1,
        help="Choose at random among this many best hosts.",
    ),
    Opt(
        "ram_weight_multiplier",
        types.number(-1e12, 1e12),
        default=1.0,
        help="Weight of free memory. Positive spreads, negative packs.",
    ),
    Opt(
        "cpu_weight_multiplier",
        types.number(-1e12, 1e12),
        default=1.0,
        help="Weight of free vCPUs. Positive spreads, negative packs.",
    ),
    Opt(
        "disk_weight_multiplier",
        types.number(-1e12, 1e12),
        default=1.0,
        help="Weight of free disk. Positive spreads, negative packs.",
    ),
    Opt(
        "build_failure_weight_multiplier",
        types.number(-1e12, 1e12),
        default=1_000_000.0,
        help="How strongly to avoid hosts whose recent builds failed.",
    ),
    Opt(
        "soft_affinity_weight_multiplier",
        types.number(0, 1e12),
        default=100.0,
        help="Weight of the soft-affinity policy.",
    ),
    Opt(
        "soft_anti_affinity_weight_multiplier",
        types.number(0, 1e12),
        default=100.0,
        help="Weight of the soft-anti-affinity policy.",
    ),
]
