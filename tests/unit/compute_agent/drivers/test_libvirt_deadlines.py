"""Calls to libvirt that are slow, stuck or late, and long work that advances."""

import os
import signal
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count
from threading import Event

import pytest

from compute_agent.drivers import CallTimedOut
from tests.support.private_servers.libvirtd import require_libvirt
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("libvirt")

GIB = 2**30


def impatient(host):
    """Only once it has started, which a loaded machine may take long over."""
    host.driver._connection.timeout = 1.5
    return host.driver


@contextmanager
def frozen(*pids):
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)


def test_a_call_to_a_frozen_daemon_ends_and_the_driver_recovers(real, libvirtd):
    real.driver.rebuild(real.id, 1, real.spec(), running=False)
    with (
        frozen(libvirtd.daemon_pid),
        pytest.raises(CallTimedOut, match=r"did not answer in 1\.5 s"),
    ):
        impatient(real).guests()
    real.driver._connection.timeout = 60
    assert real.state() == ("off", 1)


@pytest.mark.slow
def test_six_saves_hold_up_no_other_call(real, libvirtd):
    ids = [str(uuid.uuid4()) for _ in range(6)]
    for server_id in ids:
        real.driver.spawn(server_id, 1, real.spec())
    pids = [libvirtd.pid(server_id) for server_id in ids]
    with ThreadPoolExecutor(7) as pool:
        with frozen(*pids):
            saves = [pool.submit(real.driver.suspend, server_id, 2) for server_id in ids]
            for server_id in ids:
                until(lambda id_=server_id: libvirtd.domain(id_).controlInfo()[0], "its save")
            assert pool.submit(real.driver.guest, real.id).result(timeout=20) is None
        assert [save.result() for save in saves] == [None] * 6


def test_nothing_is_concluded_while_a_late_call_may_still_take_effect(real, libvirtd, monkeypatch):
    from compute_agent.drivers.libvirt import domains

    define, thaw = domains.define, Event()
    spec, connection = real.spec(), real.driver._connection

    def late(*arguments):
        thaw.wait()
        define(*arguments)

    def change(function, *arguments, **more):
        connection.timeout = 0.05 if function is late else 60
        try:
            return connection.change(function, *arguments, **more)
        finally:
            connection.timeout = 60

    monkeypatch.setattr(domains, "define", late)
    monkeypatch.setattr(real.driver, "_change", change)
    try:
        with pytest.raises(CallTimedOut, match="did not answer"):
            real.driver.spawn(real.id, 1, spec)
        for conclude in (real.driver.guest, real.driver.destroy, real.driver.discard):
            with pytest.raises(CallTimedOut, match="an earlier call"):
                conclude(real.id)
        assert real.driver.guest(str(uuid.uuid4())) is None
    finally:
        thaw.set()
    until(lambda: connection.is_settled(real.id), "the late call")
    real.driver.destroy(real.id)
    assert libvirtd.names() == []


@pytest.mark.slow
def test_a_guest_whose_save_is_stuck_can_be_destroyed(real, libvirtd):
    real.driver.spawn(real.id, 1, real.spec())
    with frozen(libvirtd.pid(real.id)):
        with pytest.raises(CallTimedOut):
            impatient(real).suspend(real.id, 2)
        real.driver._connection.timeout = 60

        def destroyed():
            try:
                real.driver.destroy(real.id)
            except CallTimedOut:
                return False
            return True

        until(destroyed, "the destroy")
    assert libvirtd.names() == []


def test_a_save_that_advances_outlasts_the_deadline_and_is_reported(real, monkeypatch):
    from compute_agent.drivers.libvirt import connection, power

    looks, enough = count(1), Event()

    def work_done(*_):
        if (done := next(looks)) > 20:
            enough.set()
        return done

    class Quick:
        """The looks at its progress have no deadline to meet."""

        call = staticmethod(work_done)
        change = connection.Connection(real.driver._connection.uri, timeout=0.05).change

    monkeypatch.setattr(connection, "WATCH_SECONDS", 0.01)
    noted = connection.Progress()
    power.LongCalls(Quick, noted).run_in_turn(lambda *_: enough.wait(30), real.id)
    assert (enough.is_set(), noted.take(), noted.take()) == (True, {real.id}, set())


def verdicts(jobs, disk_bytes=0):
    require_libvirt()
    from compute_agent.drivers.libvirt.migration.source import Convergence

    convergence = Convergence(disk_bytes)
    return [convergence.advanced(job) for job in jobs]


def passes(sizes, throttle=lambda number: 0):
    """Looks at a migration's memory: one for each GiB of each pass."""
    sent = count(GIB, GIB)
    return [
        {
            "memory_iteration": number,
            "memory_processed": next(sent),
            "memory_remaining": left * GIB,
            "auto_converge_throttle": throttle(number),
        }
        for number, size in enumerate(sizes, start=1)
        for left in range(size, 0, -1)
    ]


def disk_copy(remaining):
    return [
        {"disk_processed": sent * GIB, "disk_remaining": left * GIB}
        for sent, left in enumerate(remaining, start=1)
    ]


def test_a_large_guest_advances_through_its_disks_and_every_pass_that_shrinks():
    # In the middle of the copy, the guest rewrites much of what was sent.
    disks = disk_copy([*range(500, 100, -1), *range(300, 0, -1)])
    assert all(verdicts(disks + passes([256, 256, 200, 150, 100, 50, 10, 2]), 500 * GIB))


def test_a_migration_does_not_advance_by_standing_still_or_by_going_in_circles():
    (look,) = passes([1])
    assert verdicts([look] * 3) == [True, False, False]
    assert not any(verdicts(passes([8] * 20))[4 * 8 :])
    assert not any(verdicts(disk_copy([5, 4, 3] * 20), 10 * GIB)[20:])
    slowed = verdicts(passes([8] * 30, lambda number: min(99, number // 2 * 10)))
    assert (all(slowed[: 20 * 8]), any(slowed[24 * 8 :])) == (True, False)
