"""Labels: the metadata of all of a host's aggregates, taken together."""

from collections.abc import Iterable, Mapping

HostLabels = dict[str, tuple[str, ...]]  # keys and values are sorted

ZONE = "availability_zone"
PROJECTS = "filter_tenant_id"  # and any key that starts so
FLAVORS = "instance_type"
RATIOS = ("cpu_allocation_ratio", "ram_allocation_ratio", "disk_allocation_ratio")


def merge(metadata: Iterable[Mapping[str, str]]) -> HostLabels:
    """A value with commas is a list of values. A zone's name is taken whole."""
    merged: dict[str, set[str]] = {}
    for one in metadata:
        for key, text in one.items():
            values = [text] if key == ZONE else [part.strip() for part in text.split(",")]
            merged.setdefault(key, set()).update(values)
    return {key: tuple(sorted(merged[key])) for key in sorted(merged)}


def lowest(labels: Mapping[str, Iterable[str]], key: str, default: float) -> float:
    """For a key that the API accepts only with a number."""
    return min(map(float, labels.get(key, ())), default=default)
