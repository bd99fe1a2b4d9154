"""Brokers that a test may stop, freeze or cut off without harm to anyone else."""

import socket
import tempfile
import threading
from contextlib import contextmanager, suppress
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


class Relay:
    """A loopback relay to a shared broker, which fails in its place. Controls as a private one."""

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
