"""How fast ports reach OVN through Hostler, beside bare ovsdbapp.

Hostler's clock runs from when the ports are committed to the ledger until the northbound database
has answered for the last. That covers reading the change log and the ledger, the mapping, and two
port groups. ovsdbapp writes the like rows, from values that are ready before its clock starts.
Each has a private northbound database, with northd stopped, and all ports are on one switch.
"""

import gc
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any
from uuid import uuid4

from benchmarks.api import Work, elapsed_ms
from benchmarks.figures import CannotMeasure, Figure, Plan, at_least
from benchmarks.load.cpu import peak_mb
from conductor.ovn.rows import ID, KIND, MARK, PROJECT
from conductor.ovn.writer import Writer
from hostler.conf import defaults
from hostler.ledger.ledger import Ledger
from hostler.ledger.migrations import migrate
from hostler.runtime.green import GC_THRESHOLD, silence_eventlet
from tests.support.ovn import Central
from tests.support.ovn.rows import Rows

_PATIENCE = 600
_GROUPS = ("drop", "default")


def run(plan: Plan) -> Iterator[Figure]:
    count, batches = plan.size((2_000, (50, 200, 500, 2_000)), (100, (100,)))
    gc.set_threshold(*GC_THRESHOLD)
    for _ in range(plan.repeat):
        ours, bare = _rate(count), {batch: _bare_rate(count, batch) for batch in batches}
        yield Figure("Ports written to OVN", ours, "a second")
        for batch, rate in bare.items():
            yield Figure(f"By bare ovsdbapp, {batch:,} at a time", rate, "a second")
        ratio = ours / max(bare.values())
        yield Figure("Against the best of bare ovsdbapp", ratio, "times", at_least(0.5))


def private_ovn(held: ExitStack) -> Central:
    central = held.enter_context(Central())
    central.stop("northd")
    return central


def options_for(central: Central) -> dict[str, Any]:
    """For [ovn]. Within this timeout, the writer does not miss northd."""
    return {**central.options, "timeout": _PATIENCE}


def writer_on(held: ExitStack, ledger: Ledger) -> tuple[Central, Writer]:
    """A private OVN, and a writer that has brought it up to date."""
    central = private_ovn(held)
    writer = held.enter_context(closing(Writer(defaults(ovn=options_for(central)), ledger)))
    writer.run()
    return central, writer


def require_ports(central: Central, count: int) -> None:
    listed = central.nbctl("--bare", "--columns=name", "list", "logical_switch_port").split()
    if len(listed) != count:
        raise CannotMeasure(f"OVN has {len(listed)} of {count} ports.")


def servers_cpu_ms(centrals: Sequence[Central], work: Work) -> float:
    """What the northbound databases' own processes spend during the work."""

    def so_far() -> float:
        paths = (Path(f"/proc/{each.daemons.processes['nb'].pid}/schedstat") for each in centrals)
        return sum(int(path.read_text().split()[0]) for path in paths) / 1e6

    before = so_far()
    work()
    return so_far() - before


def full_sync(url: str, options: dict[str, Any]) -> tuple[float, float]:
    """A new writer's seconds, and the MiB by which it raised this process's peak memory."""
    gc.set_threshold(*GC_THRESHOLD)
    with closing(Ledger(url)) as ledger, closing(Writer(defaults(ovn=options), ledger)) as writer:
        before, seconds = peak_mb(os.getpid()), elapsed_ms(writer.run) / 1000
        if not writer.is_writing:
            raise CannotMeasure("the new writer did not get its turn")
        return seconds, peak_mb(os.getpid()) - before


def _rate(count: int) -> float:
    with ExitStack() as held:
        url = f"sqlite:///{Path(held.enter_context(tempfile.TemporaryDirectory()), 'ledger.db')}"
        migrate.upgrade(url)
        rows = Rows(held.enter_context(closing(Ledger(url))))
        subnet, group = rows.subnet(), rows.group()
        central, writer = writer_on(held, rows.ledger)
        rows.ports(subnet, range(2, count + 2), [group])
        ms = elapsed_ms(writer.run)
        require_ports(central, count)
    return 1000 * count / ms


def _bare_rate(count: int, batch: int) -> float:
    silence_eventlet()
    from ovsdbapp.backend.ovs_idl import connection
    from ovsdbapp.schema.ovn_northbound.impl_idl import OvnNbApiIdlImpl

    class Api(OvnNbApiIdlImpl):  # type: ignore[misc]
        _ovsdb_connection = None  # or it would use that of the last pass

    def write() -> None:
        for first in range(0, count, batch):
            with api.transaction(check_error=True) as txn:
                some = ports[first : first + batch]
                added = [txn.add(api.lsp_add("switch", name, **columns)) for name, columns in some]
                for group in _GROUPS:
                    txn.add(api.pg_add_ports(group, added))

    with ExitStack() as held:
        central = private_ovn(held)
        idl = connection.OvsdbIdl.from_server(central.nb_connection, "OVN_Northbound")
        api = Api(link := connection.Connection(idl, timeout=_PATIENCE))
        held.callback(link.stop)
        for command in api.ls_add("switch"), *map(api.pg_add, _GROUPS):
            command.execute(check_error=True)
        dhcp = api.dhcp_options_add("10.0.0.0/16").execute(check_error=True)
        ports = [_bare_port(number, dhcp.uuid) for number in range(count)]
        ms = elapsed_ms(write)
        require_ports(central, count)
    return 1000 * count / ms


def _bare_port(number: int, dhcp_options: object) -> tuple[str, dict[str, Any]]:
    name, (high, low) = str(uuid4()), divmod(number, 256)
    both = [f"fa:16:3e:00:{high:02x}:{low:02x} 10.0.{high}.{low}"]
    return name, {
        "addresses": both,
        "port_security": both,
        "enabled": True,
        "dhcpv4_options": [dhcp_options],
        "external_ids": dict([MARK]) | {KIND: "port", ID: name, PROJECT: "project"},
    }
