"""A flavor's limits on a guest's CPU time, disks, NICs and random numbers."""

from hostler.model.flavors import Flavor
from hostler.model.needs import Limits
from hostler.model.specs.settings import Settings, refusal
from hostler.model.specs.vocabulary import LIMIT


def limits_of(settings: Settings, flavor: Flavor) -> Limits:
    """Refuses what libvirt would."""
    given = {name: one for name, (one,) in settings.family(LIMIT).items() if one.value}
    for unit in ("bytes", "iops"):
        total, *parts = (given.get(f"disk_{way}_{unit}_sec") for way in ("total", "read", "write"))
        if total and any(parts):
            raise refusal([total, *parts], "limit the total, or reads and writes, but not both")
    for way in ("inbound", "outbound"):
        extras = [given.get(f"vif_{way}_{figure}") for figure in ("peak", "burst")]
        if any(extras) and f"vif_{way}_average" not in given:
            raise refusal(extras, f"quota:vif_{way}_average must be given too")
    if flavor.cpu_milli and "cpu_shares" in given:
        raise refusal([given["cpu_shares"]], "a lease's cpu sets the guest's weight already")
    return tuple(sorted((name, setting.value) for name, setting in given.items()))
