"""Which flavor extra specs Hostler honours."""

from hostler.model.errors import Invalid
from hostler.model.flavors import Flavor

# Elsewhere these change the guest or its placement. Keys outside them are the operator's labels.
_MEANINGFUL_PREFIXES = (
    "accel:",
    "aggregate_instance_extra_specs:",
    "capabilities:",
    "group_policy",
    "hw:",
    "hw_",
    "os:",
    "pci_passthrough:",
    "quota:",
    "resources",
    "trait",
    "vmware:",
)


def check_served(flavor: Flavor) -> None:
    if unserved := sorted(k for k in flavor.extra_specs if k.startswith(_MEANINGFUL_PREFIXES)):
        raise Invalid(f"flavorRef: these extra specs are not supported: {', '.join(unserved)}.")
