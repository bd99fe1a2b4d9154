"""Throwaway clouds, as `hostler up` starts them."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path

from benchmarks.load.boots import Load, load_on
from hostler.auth.bootstrap import ensure_account
from hostler.cli.local.cloud import LocalCloud
from hostler.cli.local.settings import UpOptions
from hostler.ledger.ledger import Ledger

HOST = "vcpus = 64\nmemory_mb = 262144\ndisk_gb = 2000\n"


@contextmanager
def local_cloud(hosts: int, settings: str = "") -> Iterator[LocalCloud]:
    """Equal hosts, and the defaults but for the ini text of ``settings``."""
    with tempfile.TemporaryDirectory(prefix="hostler-") as folder:
        fleet, overlay = Path(folder, "fleet.ini"), Path(folder, "settings.conf")
        fleet.write_text(f"[hosts.host]\ncount = {hosts}\n{HOST}")
        overlay.write_text(settings)
        request = UpOptions(port=0, fleet=fleet, config_files=(overlay,))
        with LocalCloud(Path(folder, "cloud"), request) as cloud:
            yield cloud


def admin_variables(cloud: LocalCloud) -> dict[str, str]:
    return {
        "OS_AUTH_URL": f"{cloud.url}/identity/v3",
        "OS_USERNAME": cloud.admin.user,
        "OS_PASSWORD": cloud.admin.password,
        "OS_PROJECT_NAME": cloud.admin.project,
    }


def add_member(cloud: LocalCloud, name: str) -> dict[str, str]:
    """The variables of a new user, in a new project of the same name."""
    with closing(Ledger(cloud.conf.database.connection)) as ledger:
        ensure_account(ledger, name, cloud.admin.password, name, "member")
    return admin_variables(cloud) | {"OS_USERNAME": name, "OS_PROJECT_NAME": name}


def loaded(
    cloud: LocalCloud, more_pids: Mapping[str, int] | None = None
) -> AbstractContextManager[Load]:
    """`with loaded(cloud) as load: load.burst(2000).rate` is its boots a second."""
    return load_on(admin_variables(cloud), {**cloud.supervisor.pids(), **(more_pids or {})})
