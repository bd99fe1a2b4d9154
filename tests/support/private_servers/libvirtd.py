"""A private libvirt daemon, whose guests are emulated."""

import importlib.util
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import uuid
from contextlib import closing, suppress
from pathlib import Path

from tests.support.processes import subreaper
from tests.support.services import require
from tests.support.waiting import until

_PATH = f"{os.environ.get('PATH', '')}:/usr/sbin"
# As root it would take over the machine's own sockets and domains. In a user namespace it is an
# ordinary user who still owns the tests' files.
_AS_A_USER = ["unshare", "--user", "--map-user=1000", "--map-group=1000"]
# A system daemon's paths are fixed, so in a mount namespace each is a folder of the daemon's own.
_SYSTEM_FOLDERS = {
    "run": "/run",
    "config/libvirt": "/etc/libvirt",
    "cache/libvirt": "/var/cache/libvirt",
    "lib": "/var/lib/libvirt",
    "logs": "/var/log/libvirt",
    "cgroup": "/sys/fs/cgroup",
}


def require_libvirt():
    require(importlib.util.find_spec("libvirt"), "libvirt-python is missing: see the libvirt extra")
    for program in ("libvirtd", "qemu-system-x86_64", "qemu-img"):
        require(shutil.which(program, path=_PATH), f"{program} is missing: see .ci/run")
    if os.geteuid() == 0:
        allowed = subprocess.run([*_AS_A_USER, "true"]).returncode == 0
        require(allowed, "as root, a private libvirtd needs user namespaces")


class Libvirtd:
    kind, _probed = "session", "cache/libvirt/qemu/cache/capabilities"

    def __init__(self, like=None, authority=None):
        """`like` is another, whose probe of QEMU saves this one some seconds.

        With an `authority` it also listens at `tls_uri`, and QEMU can migrate over TLS.
        """
        require_libvirt()
        # A socket's path has at most 107 bytes, and pytest's folders are deep.
        self.folder = Path(tempfile.mkdtemp(prefix="lv-", dir="/tmp"))
        self._socket = self.folder / "run/libvirt/libvirt-sock"
        self.uri = f"qemu+unix:///{self.kind}?socket={self._socket}"
        self.options = {"ovs_socket": str(self.folder / "no-ovs")}  # for its agent's [libvirt]
        settings = self.folder / "config/libvirt"
        settings.mkdir(parents=True)
        (self.folder / "run").mkdir()
        (settings / "libvirtd.conf").write_text(f'host_uuid = "{uuid.uuid4()}"\n')
        # Daemons that shared libvirt's usual ports would race for the first one that is free.
        port = 16_384 + 4 * secrets.randbelow(4096)
        ports = f"migration_port_min = {port}\nmigration_port_max = {port + 3}\n"
        (settings / "qemu.conf").write_text(f'stdio_handler = "file"\n{ports}')
        flags = self._offer_tls(settings, authority) if authority else ()
        self._command = [*self._isolate(settings), "libvirtd", *flags]
        self._reapers = []  # one for each start, since guests outlive their daemon
        if like:
            shutil.copytree(like.folder / self._probed, self.folder / self._probed)
        self._start()

    def restart(self):
        """Guests run on."""
        self._stop()
        self._start()

    def close(self):
        try:
            self.clear()
        finally:
            self._stop()
            for reaper in self._reapers:
                reaper.kill()
                reaper.wait()
            shutil.rmtree(self.folder, ignore_errors=True)

    def clear(self):
        import libvirt

        for domain in self.connection.listAllDomains():
            with suppress(libvirt.libvirtError):
                domain.destroy()
            with suppress(libvirt.libvirtError):
                saved = libvirt.VIR_DOMAIN_UNDEFINE_MANAGED_SAVE
                domain.undefineFlags(libvirt.VIR_DOMAIN_UNDEFINE_KEEP_NVRAM | saved)
        for pool in self.connection.listAllStoragePools():
            pool.destroy()

    def domain(self, server_id):
        return self.connection.lookupByUUIDString(server_id)

    def let_converge(self, server_id):
        """Lift the limits of the migration that is under way, in MiB a second and in ms."""
        self.domain(server_id).migrateSetMaxDowntime(10_000)
        self.domain(server_id).migrateSetMaxSpeed(10_000)

    def names(self):
        return sorted(domain.name() for domain in self.connection.listAllDomains())

    def pid(self, server_id):
        """Of the guest's QEMU."""
        (file,) = (self.folder / "run/libvirt/qemu").rglob(f"hostler-{server_id}.pid")
        return int(file.read_text())

    def affinities(self, server_id):
        """What the kernel says of QEMU's threads: each vCPU's CPUs, and all the others'."""
        vcpus, others = {}, set()
        for task in Path(f"/proc/{self.pid(server_id)}/task").iterdir():
            with suppress(FileNotFoundError, ProcessLookupError):  # workers come and go
                name, cpus = (task / "comm").read_text(), os.sched_getaffinity(int(task.name))
                if name.startswith("CPU "):
                    vcpus[int(name[4:].partition("/")[0])] = cpus
                else:
                    others |= cpus
        return vcpus, others

    def _isolate(self, settings):
        """What the daemon's command line begins with."""
        return _AS_A_USER if os.geteuid() == 0 else []

    def _offer_tls(self, settings, authority):
        pki, identity = self.folder / "pki", authority.issue("127.0.0.1")
        pki.mkdir()
        for name in ("cacert", "ca-cert"):  # as libvirt and as QEMU spell it
            shutil.copy(authority.file, pki / f"{name}.pem")
        for role in ("client", "client-", "server-"):
            shutil.copy(identity.cert, pki / f"{role}cert.pem")
            shutil.copy(identity.key, pki / f"{role}key.pem")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        values = {"listen_addr": "127.0.0.1", "tls_port": port, "ca_file": authority.file}
        values |= {"cert_file": identity.cert, "key_file": identity.key}
        with (settings / "libvirtd.conf").open("a") as file:
            file.writelines(f'{name} = "{value}"\n' for name, value in values.items())
        with (settings / "qemu.conf").open("a") as file:
            file.write(f'migrate_tls_x509_cert_dir = "{pki}"\n')
        self.tls_uri = f"qemu+tls://127.0.0.1:{port}/session?pkipath={pki}"
        return ("--listen",)

    def _start(self):
        import libvirt

        libvirt.registerErrorHandler(lambda *_: None, None)
        places = {"RUNTIME_DIR": "run", "CACHE_HOME": "cache", "CONFIG_HOME": "config"}
        environment = {f"XDG_{key}": str(self.folder / name) for key, name in places.items()}
        with (self.folder / "log").open("a") as log:
            reaper = subprocess.Popen(
                [sys.executable, "-IS", subreaper.__file__, *self._command],
                env=environment | {"HOME": str(self.folder), "PATH": _PATH},
                stdout=subprocess.PIPE,
                stderr=log,
            )
        self._reapers.append(reaper)
        with reaper.stdout:
            self.daemon_pid = int(reaper.stdout.readline())
        # A client that found no daemon would start one of its own.
        until(self._listens, lambda: f"libvirtd: {(self.folder / 'log').read_text()}")
        self.connection = libvirt.open(self.uri)
        self.connection.getCapabilities()

    def _listens(self):
        with closing(socket.socket(socket.AF_UNIX)) as probe:
            return probe.connect_ex(str(self._socket)) == 0

    def _stop(self):
        os.kill(self.daemon_pid, signal.SIGKILL)
        until(lambda: not Path(f"/proc/{self.daemon_pid}").exists(), "libvirtd to end")


class SystemLibvirtd(Libvirtd):
    """It runs as root, and its guests as QEMU's own user. Anyone may connect.

    It has no network, unless it is `beside` a `Namespace` or the daemons of a lab's host.
    """

    kind, _probed = "system", "cache/libvirt/qemu/capabilities"

    def __init__(self, like=None, beside=None):
        self._beside = beside
        super().__init__(like)

    def _isolate(self, settings):
        apart = ["unshare", "--mount", "--propagation", "private"]
        apart = self._beside.command(*apart) if self._beside else [*apart, "--net"]
        allowed = os.geteuid() == 0 and subprocess.run([*apart, "true"]).returncode == 0
        require(allowed, "a private system libvirtd needs root and namespaces")
        installed = all(Path(path).is_dir() for path in _SYSTEM_FOLDERS.values())
        require(installed, "libvirt-daemon-system is missing")
        self.folder.chmod(0o755)
        (self.folder / "run/lock").mkdir()
        for name in _SYSTEM_FOLDERS:
            (self.folder / name).mkdir(parents=True, exist_ok=True)
        with (settings / "libvirtd.conf").open("a") as file:
            file.write('auth_unix_rw = "none"\nunix_sock_rw_perms = "0777"\n')
        with (settings / "qemu.conf").open("a") as file:
            file.write('cgroup_controllers = []\nnamespaces = []\nsecurity_driver = "none"\n')
        mounts = (f"mount -n --bind {self.folder / n} {at}" for n, at in _SYSTEM_FOLDERS.items())
        # If only root can use KVM, libvirt probes QEMU anew at every call.
        (self.folder / "no-kvm").touch(0o600)
        no_kvm = f"(test ! -e /dev/kvm || mount -n --bind {self.folder}/no-kvm /dev/kvm)"
        own_links = "mount -n -t sysfs sysfs /sys"
        script = " && ".join([own_links, *mounts, no_kvm, "ip link set lo up", 'exec "$@"'])
        return [*apart, "sh", "-c", script, "sh"]
