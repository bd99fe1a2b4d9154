"""Options of placement."""

from oslo_config.cfg import Opt
from oslo_config.types import List

from hostler.conf import types

_NAMES = List(types.matching("names without colons, separated by commas", r"[^:]{1,255}"))

SCHEDULER = [
    Opt(
        "max_attempts",
        types.integer(1, 1000),
        default=3,
        help="How many hosts a build may be tried on.",
    ),
    Opt(
        "custom_spec_namespaces",
        _NAMES,
        default=[],
        help="Namespaces of extra specs that a create lets through: notes, or for added rules.",
    ),
    Opt(
        "custom_hints",
        _NAMES,
        default=[],
        help="Scheduler hints that a create lets through, for added rules.",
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
