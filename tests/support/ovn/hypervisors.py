"""A system libvirtd on each host of a lab."""

from contextlib import closing

from tests.support.private_servers.libvirtd import SystemLibvirtd


def add_hypervisors(lab):
    """By the host's name."""
    daemons = {}
    for name, host in lab.hosts.items():
        daemon = SystemLibvirtd(next(iter(daemons.values()), None), beside=host.daemons)
        daemons[name] = lab.held.enter_context(closing(daemon))
        socket = host.ovsdb_connection.removeprefix("unix:")
        daemon.options = {"ovs_socket": socket, "host_ip": host.address}
    return daemons
