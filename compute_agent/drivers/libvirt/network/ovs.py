"""The host's Open vSwitch. libvirt plugs taps into it, and ovn-controller gives them flows."""

import json
import logging
import math
import shutil
import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec

from compute_agent.drivers import DriverError
from hostler.model.networking.networks import segment_of
from hostler.runtime.files import write_private

LOG = logging.getLogger(__name__)

ANSWER_SECONDS = 5
# For how long a host still offers OVN's networks while Open vSwitch fails, as in an upgrade.
GRACE_SECONDS = 300.0
_INSTALLED = "ovn-installed"
_EXPIRES = "hostler-expires"  # of a stand-in, in seconds since the epoch


class Chassis(msgspec.Struct, frozen=True):
    """A host, as OVN knows it."""

    name: str
    segments: tuple[str, ...] = ()
    userspace: bool = False  # that datapath fills in no checksums


class OpenVSwitch:
    """`options` is [libvirt]."""

    def __init__(self, options: Any) -> None:
        self.bridge: str = options.integration_bridge
        self._socket: str = options.ovs_socket
        # A session daemon cannot make taps.
        is_system = urlsplit(options.connection_uri).path == "/system"
        self._program = shutil.which("ovs-vsctl") if is_system else None

    def is_installed(self) -> bool:
        return self._program is not None

    def is_started(self) -> bool:
        try:
            return self.is_installed() and Path(self._socket).exists()
        except PermissionError:  # so that the first call says what is wrong
            return True

    def chassis(self) -> Chassis:
        """Raises unless guests can be plugged into OVN here, and says what is missing."""
        (root,) = self._rows("Open_vSwitch", "external_ids")
        settings = root["external_ids"]
        for key in ("system-id", "ovn-remote", "ovn-encap-type", "ovn-encap-ip"):
            if not settings.get(key):
                raise DriverError(f"Open vSwitch has no external_ids:{key}, which OVN needs.")
        # Or ovn-controller may open a port before it has fetched the rules of the port's network.
        if settings.get("ovn-monitor-all") != "true":
            raise DriverError("Open vSwitch must have external_ids:ovn-monitor-all=true.")
        if (theirs := settings.get("ovn-bridge", "br-int")) != self.bridge:
            raise DriverError(f"OVN uses {theirs}, so set [libvirt] integration_bridge to that.")
        rows = self._rows("Bridge", "name,fail_mode,datapath_type")
        bridges = {row["name"]: row for row in rows}
        if (own := bridges.get(self.bridge)) is None:
            raise DriverError(f"There is no bridge {self.bridge}, so ovn-controller has not run.")
        if own["fail_mode"] != "secure":  # with no flows, it would join all guests to one another
            raise DriverError(f"The bridge {self.bridge} must have fail_mode=secure.")
        mappings = (
            each.partition(":") for each in settings.get("ovn-bridge-mappings", "").split(",")
        )
        segments = {segment_of(name) for name, _, bridge in mappings if name and bridge in bridges}
        if "geneve" in settings["ovn-encap-type"].split(","):
            segments.add(segment_of(None))
        userspace = own["datapath_type"] == "netdev"
        return Chassis(settings["system-id"], tuple(sorted(segments)), userspace)

    def await_flows(self, ports: Mapping[str, str], seconds: float) -> None:
        """Until OVN has put the rules of each port in place. `ports` has their IDs, by tap."""
        waits = [
            ("wait-until", "Interface", tap, f"external_ids:{_INSTALLED}=true") for tap in ports
        ]
        try:
            self._run(*waits, seconds=seconds, options=("--retry",))
        except DriverError:
            rows = self._rows("Interface", "name,external_ids")
            done = {row["name"] for row in rows if row["external_ids"].get(_INSTALLED) == "true"}
            if late := [port_id for tap, port_id in ports.items() if tap not in done]:
                raise DriverError(
                    f"OVN has not installed port {', '.join(late)} on this host in {seconds:g} s. "
                    "Check that ovn-controller runs here and reaches the southbound database, "
                    "that ovn-northd runs, and that a conductor reaches the northbound database."
                ) from None

    def try_port(self, name: str, port_id: str, seconds: float) -> None:
        """Raises unless OVN would install the port here. The link that stands in stays down."""
        settings = (
            "type=internal",
            f"external_ids:iface-id={json.dumps(port_id)}",
            f"external_ids:{_EXPIRES}={math.ceil(time.time() + seconds) + 3 * ANSWER_SECONDS}",
        )
        try:
            self._run(
                ("--if-exists", "del-port", name),
                ("add-port", self.bridge, name),
                ("set", "Interface", name, *settings),
            )
            self.await_flows({name: port_id}, seconds)
        finally:
            self.remove(name)

    def remove(self, name: str) -> None:
        self._run(("--if-exists", "del-port", name))

    def remove_leftovers(self, is_in_use: Callable[[str], bool]) -> None:
        """Stand-ins of an agent that died, and libvirt's ports whose taps are gone.

        libvirt leaves those when the host crashes or the database is away, and a later tap of the
        same name would be taken into the bridge as that port.
        """
        own = self._run(("list-ifaces", self.bridge)).split()
        for row in self._rows("Interface", "name,external_ids"):
            name, ids = row["name"], row["external_ids"]
            if name not in own:
                continue
            if _EXPIRES in ids and int(ids[_EXPIRES]) < time.time():
                self._remove_if(name, _EXPIRES, ids[_EXPIRES])
            elif "vm-id" in ids and not is_in_use(name):
                self._remove_if(name, "vm-id", ids["vm-id"])

    def _remove_if(self, name: str, key: str, value: str) -> None:
        """In one transaction, since the name may have been given out again."""
        still = ("wait-until", "Interface", name, f"external_ids:{key}={json.dumps(value)}")
        self._run(still, ("del-port", name), seconds=1)

    def unbind(self, tap: str) -> None:
        """OVN takes the tap's flows away, and may give its port to another."""
        self._run(("--if-exists", "remove", "Interface", tap, "external_ids", "iface-id"))

    def _rows(self, table: str, columns: str) -> list[dict[str, Any]]:
        listed = self._run((f"--columns={columns}", "list", table), options=("--format=json",))
        return [
            dict(zip(columns.split(","), map(_plain, row), strict=True))
            for row in json.loads(listed)["data"]
        ]

    def _run(
        self,
        *commands: tuple[str, ...],
        seconds: float = ANSWER_SECONDS,
        options: tuple[str, ...] = (),
    ) -> str:
        if self._program is None:
            raise DriverError("OVN's networks need ovs-vsctl, and libvirt's system daemon.")
        words = [self._program, f"--db=unix:{self._socket}", f"--timeout={math.ceil(seconds)}"]
        words += [*options, *(word for command in commands for word in ("--", *command))]
        done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True)
        if done.returncode < 0:  # it ends itself with an alarm
            raise DriverError(f"Open vSwitch did not answer in {seconds:g} s.")
        if done.returncode:
            raise DriverError(done.stderr.decode(errors="replace").strip())
        return done.stdout.decode(errors="replace")


class ChassisWatch:
    """What the host reports of OVN, which holds steady while Open vSwitch fails.

    Running guests' ports are bound by the chassis's name, so that outlasts even a long failure
    and a restart of the agent.
    """

    def __init__(self, switch: OpenVSwitch, record: Path) -> None:
        self._switch, self._record = switch, record
        self._seen_at, self._problem = time.monotonic(), ""
        self._last: Chassis | None = None
        with suppress(OSError, msgspec.DecodeError):
            self._last = msgspec.json.decode(record.read_bytes(), type=Chassis)

    def look(self) -> Chassis | None:
        if not (self._switch.is_installed() if self._last else self._switch.is_started()):
            return None
        try:
            self._note(self._switch.chassis())
        except DriverError as error:
            if str(error) != self._problem:
                self._problem = str(error)
                LOG.warning("Guests cannot join OVN's networks on this host: %s", error)
            if self._last and time.monotonic() - self._seen_at > GRACE_SECONDS:
                return Chassis(self._last.name)
        return self._last

    def _note(self, chassis: Chassis) -> None:
        if chassis != self._last:
            with suppress(OSError):  # a full disk must not keep the host from its networks
                write_private(self._record, msgspec.json.encode(chassis))
        self._last, self._seen_at, self._problem = chassis, time.monotonic(), ""


def _plain(value: Any) -> Any:
    """OVSDB's JSON writes a map as ["map", pairs]."""
    return dict(value[1]) if isinstance(value, list) and value[0] == "map" else value
