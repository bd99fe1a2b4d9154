"""Network namespaces and the cables between them. Nothing of the machine's own is touched."""

import ctypes
import os
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support.private_servers.base import find_program
from tests.support.private_servers.brokers import PASSWORD, PrivateRedis
from tests.support.services import require

NEAR_ADDRESS, FAR_ADDRESS = "192.0.2.1", "192.0.2.2"


class Namespace:
    """It has no name, and ends with its last process."""

    def __init__(self, held):
        require(os.geteuid() == 0, "network namespaces need root")
        # The holder ends when its input closes, so also when the tests are killed.
        command = ["unshare", "--net", "sh", "-c", "echo; exec cat"]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        holder = held.enter_context(subprocess.Popen(command, **pipes))
        if not holder.stdout.readline():
            require(False, f"cannot make a network namespace: {holder.stderr.read().decode()}")
        self.pid = holder.pid
        self.ip("link set lo up")

    def command(self, *words):
        return ["nsenter", f"--net=/proc/{self.pid}/ns/net", *words]

    def ip(self, arguments):
        subprocess.run(self.command(find_program("ip"), *arguments.split()), check=True)

    def socket(self, *arguments):
        """A socket stays in the namespace where it was made, so the test itself can use it."""
        with _net_of("thread-self") as home, _net_of(self.pid) as there:
            _enter(there)
            try:
                return socket.socket(*arguments)
            finally:
                _enter(home)


def _net_of(process):
    return Path(f"/proc/{process}/ns/net").open()


def _enter(namespace):
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0):
        raise OSError(ctypes.get_errno(), f"cannot enter {namespace.name}")


class Cable:
    def __init__(self, near, far):
        self.near, self.far = near, far
        near.ip(f"link add cable type veth peer name cable netns {far.pid}")
        for end, address in (near, NEAR_ADDRESS), (far, FAR_ADDRESS):
            end.ip(f"address add {address}/30 dev cable")
            end.ip("link set cable up")

    @contextmanager
    def cut(self):
        """Packets vanish both ways, and no connection is told."""
        self.near.ip("link set cable down")
        try:
            yield
        finally:
            self.near.ip("link set cable up")


@contextmanager
def two_namespaces():
    with ExitStack() as held:
        yield Cable(Namespace(held), Namespace(held))


class RedisAtNearEnd(PrivateRedis):
    """The far end reaches it at `far_url`, and the rest of the machine at `socket_url`."""

    def __init__(self, cable):
        super().__init__()
        self._namespace = cable.near

    def _prepare(self):
        command = super()._prepare()
        self.far_url = f"redis://:{PASSWORD}@{NEAR_ADDRESS}:{self.port}"
        return self._namespace.command(*command, "--bind", NEAR_ADDRESS)

    def _is_ready(self):
        return self.socket_path.exists()
