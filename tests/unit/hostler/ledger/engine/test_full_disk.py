"""A real disk that fills: a small file system in a mount namespace of the test's own."""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest

from hostler import conf
from hostler.ledger import checks, flavors
from hostler.ledger.backup.controllers import Controller
from hostler.ledger.ledger import Ledger
from hostler.ledger.migrations import migrate
from hostler.model.errors import HostlerError, Unavailable
from hostler.model.hosts import Role
from hostler.runtime import health
from tests.support import values
from tests.support.private_servers import PrivateMariaDB, PrivatePostgreSQL
from tests.support.waiting import until

SERVERS = {"postgresql": PrivatePostgreSQL, "mariadb": PrivateMariaDB}
slow = pytest.mark.slow


@pytest.mark.parametrize("kind", ["sqlite", *(pytest.param(kind, marks=slow) for kind in SERVERS)])
def test_a_full_disk_fails_both_checks_until_there_is_room(kind):
    _on_a_small_disk(f"fill({kind!r})")


def test_a_read_only_disk_fails_the_check():
    _on_a_small_disk("protect()")


def _on_a_small_disk(call):
    unshare = ["unshare", "--mount"] + (["--map-root-user"] if os.geteuid() else [])
    mount = 'mount -t tmpfs -o size=200m,mode=777 small "$TMPDIR" || exit 77; exec "$@"'
    python = [sys.executable, "-c", f"from {__name__} import *; {call}"]
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            [*unshare, "sh", "-c", mount, "sh", *python],
            env=os.environ | {"TMPDIR": folder},
            capture_output=True,
            text=True,
        )
    if done.returncode == 77 or done.stderr.startswith("unshare:"):
        pytest.skip(f"cannot mount a file system: {done.stderr}")
    assert done.returncode == 0, done.stderr


def _what_check_says(url):
    try:
        for check in checks.DATABASE:
            check.run(conf.defaults(database={"connection": url}))
    except HostlerError as error:
        return str(error)
    return "passed"


def _what_health_says(controller):
    with suppress(Unavailable):
        controller.check()
    return health.causes()


def _add(ledger, name):
    flavor = values.flavor(id=name, name=name, description="x" * 2000)
    ledger.write(lambda tx: flavors.add(tx, flavor))


def fill(kind):
    folder = Path(tempfile.gettempdir())
    with ExitStack() as held:
        url = f"sqlite:///{folder}/ledger.db"
        if kind in SERVERS:
            server = held.enter_context(SERVERS[kind]())
            held.callback(lambda: print(server.log()[-3000:], file=sys.stderr))
            url = server.url
        migrate.upgrade(url)
        ledger = held.enter_context(closing(Ledger(url)))
        controller = Controller(ledger, Role.CONDUCTOR, "here")
        assert (_what_health_says(controller), _what_check_says(url)) == ({}, "passed")

        with suppress(OSError), (folder / "filler").open("wb", buffering=0) as filler:
            while True:
                filler.write(bytes(2**20))
        assert "its disk is full" in (said := _what_check_says(url)), said
        if kind == "mariadb":  # a service learns of it from a write that fails
            with pytest.raises(Unavailable, match="its disk is full"):
                for number in range(5000):
                    _add(ledger, str(number))
        for _ in range(2):
            assert (said := _what_health_says(controller)) == {"database": "its disk is full"}, said

        (folder / "filler").unlink()
        until(lambda: not _what_health_says(controller), health.causes)
        assert (health.failing(), _what_check_says(url)) == ([], "passed")
        _add(ledger, "again")


def protect():
    folder = tempfile.gettempdir()
    migrate.upgrade(url := f"sqlite:///{folder}/ledger.db")
    with closing(Ledger(url)) as ledger:
        controller = Controller(ledger, Role.CONDUCTOR, "here")
        controller.check()
        # Files that are open for writing keep the mount below from being changed.
        subprocess.run(["mount", "--bind", "-o", "ro", folder, folder], check=True)
        assert _what_health_says(controller) == {"database": "it is read-only"}
        assert "Read-only file system" in _what_check_says(url)
        subprocess.run(["umount", folder], check=True)
        assert (_what_health_says(controller), _what_check_says(url)) == ({}, "passed")
