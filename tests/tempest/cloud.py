"""A throwaway `hostler up`, and the files that point Tempest at it."""

import secrets
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path
from string import Template

import yaml

from conductor.api.framework.microversions import LATEST
from hostler.auth.bootstrap import ensure_account
from hostler.cli.local.seed import FLAVORS, IMAGE_NAMES
from hostler.ledger.ledger import Ledger
from hostler.model.identity import ROLES

HOSTS = 3
# Each class locks a member and a reader of one project, and some want a second member.
ACCOUNTS = {
    "tempest-admin": ("tempest-admins", "admin"),
    "tempest-member": ("tempest", "member"),
    "tempest-reader": ("tempest", "reader"),
    "tempest-other": ("tempest", "member"),
    "tempest-manager": ("tempest", "manager"),  # a reader: the migration tests only log it in
}


def program(name):
    return Path(sys.executable).with_name(name)


@contextmanager
def running(state):
    hostler, where = program("hostler"), f"--state-dir={state}"
    options = f"--config-file={Path(__file__).with_name('hostler.conf')}"
    try:
        subprocess.run(
            [hostler, "up", where, options, "--port=0", f"--hosts={HOSTS}", "--detach"],
            check=True,
            stdout=subprocess.DEVNULL,
        )
        yield
    finally:
        subprocess.run([hostler, "down", where], check=False, stdout=subprocess.DEVNULL)


def audit_is_clean(state):
    environment = {"OS_CLIENT_CONFIG_FILE": str(state / "clouds.yaml"), "OS_CLOUD": "hostler"}
    return subprocess.run([program("hostler"), "audit"], env=environment).returncode == 0


def configure(state, template, folder):
    """Make Tempest's accounts, and return its configuration file."""
    (folder / "accounts.yaml").write_text(yaml.safe_dump(_make_accounts(state)))
    clouds = yaml.safe_load((state / "clouds.yaml").read_text())["clouds"]
    admin = clouds["hostler"]["auth"]
    image, other_image = IMAGE_NAMES
    text = Template(template.read_text()).substitute(
        folder=folder,
        identity_url=admin["auth_url"],
        admin=admin["username"],
        admin_password=admin["password"],
        admin_project=admin["project_name"],
        image=image,
        other_image=other_image,
        flavor=FLAVORS[0].id,
        other_flavor=FLAVORS[1].id,
        hosts=HOSTS,
        microversion=f"2.{LATEST}",
    )
    path = folder / "tempest.conf"
    path.write_text(text)
    return path


def _make_accounts(state):
    accounts = []
    url = f"sqlite:///{state}/data/ledger.sqlite"
    with closing(Ledger(url)) as ledger:
        for user, (project, role) in ACCOUNTS.items():
            password = secrets.token_hex(16)
            ensure_account(ledger, user, password, project, role if role in ROLES else "reader")
            accounts.append(
                {"username": user, "password": password, "project_name": project, "roles": [role]}
            )
    return accounts
