"""Green threads. All other code is written for ordinary threads, and runs on either."""

import gc
import importlib
import os
import warnings
from collections.abc import Callable
from typing import Any, TypeVar, cast

T = TypeVar("T")

# Imports and requests make many objects and few cycles, so collecting often is wasted work.
GC_THRESHOLD = (50_000, 20, 20)

_run_in_native_thread: Callable[..., Any] | None = None


def silence_eventlet() -> None:
    """Keep eventlet's import silent. oslo.messaging imports it even where nothing is patched."""
    # `resolver` takes the place of the green one, which is slow to import, and warns.
    os.environ.setdefault("EVENTLET_NO_GREENDNS", "yes")
    warnings.filterwarnings("ignore", message=r"\s*Eventlet (support )?is deprecated")


def patch() -> None:
    """Make the standard library cooperative. Call it before any other import."""
    global _run_in_native_thread
    if _run_in_native_thread is not None:
        return
    gc.set_threshold(*GC_THRESHOLD)
    # psycopg's default wait is written in C, and would stop every green thread.
    os.environ["PSYCOPG_WAIT_FUNC"] = "wait_selector"
    silence_eventlet()

    import eventlet
    import eventlet.hubs

    eventlet.hubs.use_hub("eventlet.hubs.epolls")
    eventlet.monkey_patch()

    import subprocess

    from eventlet import patcher, tpool

    # Green pipes time out in eventlet's own copy of the module, whose error nobody would catch.
    patcher.original("subprocess").TimeoutExpired = subprocess.TimeoutExpired
    _run_in_native_thread = tpool.execute

    from hostler.runtime import resolver

    resolver.install()


def blocking(fn: Callable[..., T], *args: Any) -> T:
    """Call something that blocks in C (sqlite3, libvirt, fsync) while other threads run on.

    `fn` may run in a native thread, so it must not touch locks, queues or sockets of the caller's.
    """
    if _run_in_native_thread is None:
        return fn(*args)
    return cast(T, _run_in_native_thread(fn, *args))


def native_lock() -> Any:
    """A reentrant lock for green and native threads alike. Its holder must never yield."""
    return unpatched("_thread").RLock()


def unpatched(module: str) -> Any:
    """A module of the standard library, as native threads need it."""
    if _run_in_native_thread is None:
        return importlib.import_module(module)
    from eventlet import patcher

    return patcher.original(module)


def start_natively(fn: Callable[[], None]) -> None:
    """Run `fn` in a native thread of its own, under the same limits as for `blocking`."""
    unpatched("_thread").start_new_thread(fn, ())
