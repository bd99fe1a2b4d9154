"""Name lookups that hold up only the green thread that asks. It needs `green.patch()`.

They go to the system's resolver, so that nsswitch.conf holds, as it would not with eventlet's own.
Each has a native thread to itself: in the shared pool, slow names would leave none for the ledger.
"""

import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import eventlet
import eventlet.green.socket
from eventlet import greenio, patcher

_native = patcher.original("_thread")
_LOOKUPS = ("getaddrinfo", "gethostbyname", "gethostbyname_ex", "gethostbyaddr", "getnameinfo")
_under_way: dict[tuple[Any, ...], Any] = {}


def install() -> None:
    """Call it in the thread that runs the event loop."""
    lookups = {name: _cooperative(getattr(socket, name), _native.get_ident()) for name in _LOOKUPS}
    lookups["getaddrinfo"] = _numbers_at_once(socket.getaddrinfo, lookups["getaddrinfo"])
    for module in socket, eventlet.green.socket:
        vars(module).update(lookups)
    greenio.GreenSocket.connect = _resolving_first(greenio.GreenSocket.connect)


def _cooperative(lookup: Callable[..., Any], loop_thread: int) -> Callable[..., Any]:
    def look_up(*args: Any) -> Any:
        if _native.get_ident() != loop_thread:
            return lookup(*args)
        # All who ask the same share one thread, however often they give up and ask again.
        key = (lookup, *args)
        if key not in _under_way:
            _under_way[key] = eventlet.spawn(_in_native_thread, key)
        answer = _under_way[key].wait()
        if isinstance(answer, Exception):
            raise answer.with_traceback(None)
        return answer

    return look_up


def _in_native_thread(key: tuple[Any, ...]) -> Any:
    lookup, *args = key
    answers = []

    def run() -> None:
        try:
            answers.append(lookup(*args))
        except Exception as error:
            answers.append(error)
        writer.fd.send(b"!")  # the plain socket under the green one

    try:
        reader, writer = eventlet.green.socket.socketpair()
        with reader, writer:
            reader.settimeout(None)
            _native.start_new_thread(run, ())
            reader.recv(1)
    except (OSError, RuntimeError) as error:  # out of files or threads
        return OSError(str(error))
    finally:
        del _under_way[key]
    return answers[0]


def _numbers_at_once(plain: Callable[..., Any], slow: Callable[..., Any]) -> Callable[..., Any]:
    def getaddrinfo(
        host: Any, port: Any, family: int = 0, type: int = 0, proto: int = 0, flags: int = 0
    ) -> Any:
        with suppress(socket.gaierror):
            return plain(host, port, family, type, proto, flags | socket.AI_NUMERICHOST)
        return list(slow(host, port, family, type, proto, flags))

    return getaddrinfo


def _resolving_first(connect: Callable[[Any, Any], None]) -> Callable[[Any, Any], None]:
    """Given a name, as it is by the memcached client, `connect` would look it up in C."""

    def resolve_and_connect(sock: Any, address: Any) -> None:
        if sock.family in (socket.AF_INET, socket.AF_INET6) and len(address) == 2 and address[0]:
            address = socket.getaddrinfo(address[0], address[1], sock.family, sock.type)[0][4]
        connect(sock, address)

    return resolve_and_connect
