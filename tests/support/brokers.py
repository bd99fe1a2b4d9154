"""Brokers that a test may stop, freeze or cut off without harm to anyone else."""

import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from tests.support import services

TRANSPORTS = ("redis", "rabbit", "file")


@contextmanager
def transport_url(transport):
    if transport == "file":
        with tempfile.TemporaryDirectory() as folder:
            yield f"file://{folder}"
    else:
        with {"redis": services.redis_url, "rabbit": services.rabbitmq_url}[transport]() as url:
            yield url


class PrivateRedis:
    """A redis-server of the test's own, on a unix socket. Use it as a context manager."""

    def __init__(self, password=None):
        self._program = shutil.which("redis-server") or shutil.which("valkey-server")
        services.require(self._program is not None, "no redis-server or valkey-server on PATH")
        self._password = password

    def __enter__(self):
        # pytest's own folders can be too long for a socket's path.
        self._folder = tempfile.TemporaryDirectory()
        self.socket_path = Path(self._folder.name, "redis.sock")
        login = f":{self._password}@" if self._password else ""
        self.url = f"redis+unix://{login}{self.socket_path}"
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._folder.cleanup()

    def start(self):
        command = [self._program, "--port", "0", "--unixsocket", self.socket_path, "--save", ""]
        if self._password:
            command += ["--requirepass", self._password]
        self._process = subprocess.Popen(command, cwd=self._folder.name, stdout=subprocess.DEVNULL)
        while True:
            assert self._process.poll() is None, "redis-server did not start"
            with socket.socket(socket.AF_UNIX) as probe, suppress(OSError):
                probe.connect(str(self.socket_path))
                return
            time.sleep(0.01)

    def stop(self):
        self._process.kill()
        self._process.wait()

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)


class Relay:
    """A loopback relay to a shared broker, which fails in its place. Controls as PrivateRedis."""

    def __init__(self, url):
        self._parts = urlsplit(url)
        self._flowing = threading.Event()
        self._flowing.set()
        self._open = self._serving = True
        self._sockets = []

    def __enter__(self):
        self._door = socket.create_server(("127.0.0.1", 0))
        login, at, _ = self._parts.netloc.rpartition("@")
        port = self._door.getsockname()[1]
        self.url = self._parts._replace(netloc=f"{login}{at}127.0.0.1:{port}").geturl()
        self._threads = []
        self._spawn(self._accept)
        return self

    def __exit__(self, *_):
        self.stop()
        # A last visitor wakes the thread that waits at the door.
        self._open = False
        socket.create_connection(self._door.getsockname()).close()
        self.thaw()
        for thread in self._threads:
            thread.join()
        for sock in self._door, *self._sockets:
            sock.close()

    def start(self):
        self._serving = True

    def stop(self):
        self._serving = False
        # Closing waits until the end, since threads are still reading from these.
        for sock in self._sockets:
            with suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)

    def freeze(self):
        self._flowing.clear()

    def thaw(self):
        self._flowing.set()

    def _spawn(self, work, *arguments):
        thread = threading.Thread(target=work, args=arguments, daemon=True)
        thread.start()
        self._threads.append(thread)

    def _accept(self):
        with suppress(OSError):
            while self._open:
                client, _ = self._door.accept()
                if not self._serving:
                    client.close()
                    continue
                server = socket.create_connection((self._parts.hostname, self._parts.port or 5672))
                self._sockets += [client, server]
                self._spawn(self._copy, client, server)
                self._spawn(self._copy, server, client)

    def _copy(self, source, sink):
        with suppress(OSError):
            while chunk := source.recv(65536):
                self._flowing.wait()
                sink.sendall(chunk)
            sink.shutdown(socket.SHUT_WR)
