"""Real OVN of a test's own: the central servers alone, or a lab of hosts that carries traffic.

    with Central() as central:              # needs no root
        use(central.nb_connection)
        central.stop(); central.empty_northbound(); central.start()

    with Lab(hosts=["a", "b"]) as lab:      # `lab.central` is as above
        guest = lab.hosts["a"].plug(port_id, mac)
        guest.dhcp()
        assert guest.reaches(lab.outside, OUTSIDE_IPV4, "tcp", 80)

The namespaces have no names and no link to the machine's own, so labs can run side by side.
"""

from tests.support.ovn.central import Central
from tests.support.ovn.lab import (
    EXTERNAL_IPV4,
    EXTERNAL_IPV6,
    OUTSIDE_IPV4,
    OUTSIDE_IPV6,
    PHYSNET,
    Lab,
)

__all__ = [
    "EXTERNAL_IPV4",
    "EXTERNAL_IPV6",
    "OUTSIDE_IPV4",
    "OUTSIDE_IPV6",
    "PHYSNET",
    "Central",
    "Lab",
]
