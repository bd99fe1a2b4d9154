"""Options of the compute agent."""

from oslo_config.cfg import Opt

from hostler.conf import types
from hostler.model.hosts import DEFAULT_CELL

DEFAULT = [
    Opt(
        "compute_driver",
        types.matching("the name of a driver", r"[\w.-]+"),
        default="simulated",
        help="The hypervisor driver.",
    ),
    Opt(
        "graceful_shutdown_timeout",
        types.SECONDS,
        default=60.0,
        help="Seconds that a stopping agent gives the commands in hand.",
    ),
    Opt(
        "cpu_allocation_ratio",
        types.RATIO,
        default=4.0,
        help="vCPUs that may be claimed for each CPU of a host.",
    ),
    Opt(
        "ram_allocation_ratio",
        types.RATIO,
        default=1.0,
        help="Memory that may be claimed, as a multiple of a host's.",
    ),
    Opt(
        "disk_allocation_ratio",
        types.RATIO,
        default=1.0,
        help="Disk that may be claimed, as a multiple of a host's.",
    ),
    Opt(
        "reserved_host_memory_mb",
        types.integer(0),
        default=512,
        help="MiB of memory kept for the host itself.",
    ),
    Opt(
        "reserved_host_disk_mb",
        types.integer(0),
        default=0,
        help="MiB of disk kept for the host itself.",
    ),
    Opt("reserved_host_cpus", types.integer(0), default=0, help="CPUs kept for the host itself."),
]

COMPUTE = [
    Opt(
        "key_file",
        types.PATH,
        help="The file with this agent's key, which `hostler keys issue` prints. If unset, "
        "host.key in state_path.",
    ),
    Opt(
        "group_check_timeout",
        types.SECONDS,
        default=60.0,
        help="Seconds to keep trying an unanswered late check before the build fails.",
    ),
    Opt(
        "max_concurrent_builds",
        types.integer(1),
        default=10,
        help="The most builds at once on each host.",
    ),
    Opt(
        "packing_host_numa_cells_allocation_strategy",
        types.BOOLEAN,
        default=False,
        help="Give a guest the fullest NUMA cells that fit it, and not the emptiest. Schedulers "
        "read this, since they choose the cells.",
    ),
]

SIMULATED = [
    Opt("fleet", types.PATH, help="The fleet file that describes the simulated hosts."),
    Opt(
        "cell",
        types.CELL,
        default=DEFAULT_CELL,
        help="This process takes its share from the fleet file's hosts of that cell.",
    ),
    Opt(
        "agent_index",
        types.integer(0),
        default=0,
        help="Which share of the fleet this process takes, counted from 0.",
    ),
    Opt(
        "agent_count",
        types.integer(1),
        default=1,
        help="How many processes share the fleet. Each takes every agent_count-th host.",
    ),
    Opt(
        "hypervisor_path",
        types.PATH,
        help="Where simulated hypervisors keep their guests, in a folder per host. If unset, "
        "hypervisors in state_path.",
    ),
]
