"""Made-up output of `virsh capabilities`, and the inventories that follow from it."""

from hostler.conf.capabilities import parse_capabilities
from hostler.conf.inventory import make_inventory
from hostler.conf.options.hosts import OPTIONS

PAGE_2M, PAGE_1G = 2048, 1048576


def capabilities_xml(
    cells=2,
    cores=8,
    threads=2,
    memory_mb=32768,
    pages=None,
    siblings=None,
    offline=(),
    arch="x86_64",
    features=(),
):
    """`cores`, `memory_mb` and `pages` are for each cell, and the last two may be lists by cell.

    `pages` has counts of huge pages by size in KiB, and they are part of `memory_mb`.
    CPUs are numbered as Linux does on x86: by default cell 0 has 0-7 and their siblings 16-23.
    `siblings` gives the cores instead, by cell id: `{0: [(0, 1), (2, 3)], 16: []}`.
    """
    if siblings is None:
        step = cells * cores
        siblings = {
            cell: [range(cell * cores + core, step * threads, step) for core in range(cores)]
            for cell in range(cells)
        }
    body = "".join(
        _cell(cell, siblings[cell], _nth(memory_mb, k), _nth(pages, k) or {}, offline)
        for k, cell in enumerate(siblings)
    )
    flags = "".join(f"<feature name='{name}'/>" for name in features)
    return (
        f"<capabilities>\n<host>\n<cpu><arch>{arch}</arch><model>Model-T</model>"
        f"<vendor>Acme</vendor>{flags}</cpu>\n<topology><cells num='{len(siblings)}'>\n"
        f"{body}</cells></topology>\n</host>\n</capabilities>\n"
    )


def inventory_of(xml, disk_gb=1000, **settings):
    """Settings are written as in a fleet file. Ratios are 1, and nothing is reserved."""
    for option in OPTIONS:
        if option.dest in settings:
            value = option.type(settings[option.dest])
            settings[option.dest] = [value] if option.multi else value
    return make_inventory(parse_capabilities(xml, "capabilities"), disk_gb, settings)


def _nth(value, k):
    return value[k] if isinstance(value, list) else value


def _cell(cell, cores, memory_mb, huge, offline):
    ordinary_kib = memory_mb * 1024 - sum(size * count for size, count in huge.items())
    assert ordinary_kib >= 0, "the huge pages exceed memory_mb"
    lines = [f"<cell id='{cell}'>", f"<memory unit='KiB'>{memory_mb * 1024}</memory>"]
    for size, count in {4: ordinary_kib // 4, **huge}.items():
        lines.append(f"<pages unit='KiB' size='{size}'>{count}</pages>")
    lines.append(f"<cpus num='{sum(map(len, cores))}'>")
    for core_id, core in enumerate(cores):
        online = ",".join(str(cpu) for cpu in core if cpu not in offline)
        place = f" socket_id='{cell}' core_id='{core_id}' siblings='{online}'"
        lines += (f"<cpu id='{cpu}'{'' if cpu in offline else place}/>" for cpu in core)
    return "\n".join([*lines, "</cpus>", "</cell>\n"])
