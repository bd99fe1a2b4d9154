"""What a conductor needs before it can work."""

import shutil
from contextlib import closing
from pathlib import Path

from oslo_config.cfg import ConfigOpts

from conductor.api.app import keystone_authenticator
from conductor.api.policy_files import read_overrides
from conductor.api.policy_files.syntax import named_in
from conductor.hosts.fencing import FenceCommand
from conductor.identity.roles import all_roles
from conductor.ovn import checks as ovn_checks
from conductor.policy import Policy
from hostler.auth.keys import load_keys
from hostler.auth.message_keys import ControllerKeys
from hostler.conf.cells import declared_cells
from hostler.conf.networks import declared_networks
from hostler.ledger import checks, identity
from hostler.ledger.checks import DATABASE
from hostler.ledger.ledger import Ledger
from hostler.ledger.networking import declared
from hostler.model.errors import ConfigError, ConfigErrors
from hostler.runtime.checks import (
    BROKER,
    CONTROLLER_ACCEPTED,
    Check,
    Status,
    reach_cells,
    require_writable,
)
from hostler.runtime.http import Certificate
from hostler.runtime.text import suggestion


def _keys(conf: ConfigOpts) -> str:
    load_keys(conf.identity.key_repository)
    ControllerKeys(conf.identity.key_repository)
    return f"Those in {conf.identity.key_repository} are sound."


def _api(conf: ConfigOpts) -> str:
    api = conf.api
    Policy(read_overrides(conf).checks)
    keystone_authenticator(conf)
    networks = ", ".join(network.name for network in declared_networks(conf)) or "none"
    secure = (api.ssl_cert_file or api.ssl_key_file) and Certificate(
        api.ssl_cert_file, api.ssl_key_file
    )
    return f"It will speak {'HTTPS' if secure else 'HTTP'} on {api.listen}. Networks: {networks}."


def _admin(conf: ConfigOpts) -> str:
    if conf.api.auth_strategy == "keystone":
        return "Keystone keeps the accounts."
    with closing(Ledger(conf.database.connection)) as ledger, ledger.read() as db:
        if not identity.an_admin_can_log_in(db):
            raise ConfigError("No admin can log in.")
    return "One can log in."


def _roles(conf: ConfigOpts) -> str:
    """A misspelt one lets nobody in, or after a `not`, keeps nobody out."""
    if conf.api.auth_strategy == "keystone":
        return "Keystone keeps the roles."
    with closing(Ledger(conf.database.connection)) as ledger, ledger.read() as db:
        known = {role.name.lower(): role.name for role in all_roles(db)}
    unknown = [
        f"{rule} in the policy file: there is no role {role}{suggestion(role, known.values())}"
        for rule, check in read_overrides(conf).checks.items()
        for role in named_in(check, "role")
        if role.lower() not in known
    ]
    if unknown:
        raise ConfigError(" | ".join(unknown))
    return "Each that the policy file names exists."


def _policy(conf: ConfigOpts) -> str:
    if notes := read_overrides(conf).notes:
        raise ConfigErrors(notes)
    return "Each rule that a policy file sets has an effect."


def _networks(conf: ConfigOpts) -> str:
    with closing(Ledger(conf.database.connection)) as ledger, ledger.snapshot() as db:
        if undeclared := checks.undeclared_networks(db, conf):
            raise ConfigError(" | ".join(undeclared))
    return "Each bridge that has ports is declared."


def _sections(conf: ConfigOpts) -> str:
    with closing(Ledger(conf.database.connection)) as ledger, ledger.snapshot() as db:
        if names := declared.differing(db, conf):
            raise ConfigError(
                f"What is stored differs from this configuration for: {', '.join(names)}. The "
                "conductor that starts last decides, so give all the same [network.NAME] sections."
            )
    return "Each [network.NAME] section is as it is stored."


def _images(conf: ConfigOpts) -> str:
    store = Path(conf.images.store_path)
    folder = store if store.exists() else store.parent  # the first upload makes it
    require_writable(folder)
    return f"{store} has {shutil.disk_usage(folder).free / 2**30:.1f} GiB free."


def _cells(conf: ConfigOpts) -> str:
    cells = declared_cells(conf)
    reach_cells(conf, cells)
    return f"These accept a connection: {', '.join(cells)}." if cells else "None is declared."


def _fencing(conf: ConfigOpts) -> str:
    if not conf.fencing.command:
        return "It is off."
    return f"{FenceCommand(conf).program} can be run. It was not tried."


CHECKS = [
    BROKER,
    Check("cells", _cells, "Start that broker, open its port to this machine, and check its URL."),
    *DATABASE,
    Check("api", _api, "Mend that option or its file, and let this user read the file."),
    Check("policy", _policy, "Remove those rules, or leave them.", "api", Status.WARNING),
    Check(
        "keys",
        _keys,
        "Run `hostler bootstrap` (after an upgrade, `hostler keys init`), or copy the keys of the "
        "first conductor, and make them this user's.",
    ),
    CONTROLLER_ACCEPTED,
    Check("fencing", _fencing, "Install the fence command, and let this user run it."),
    Check("admin", _admin, "Run `hostler bootstrap`.", needs="schema"),
    Check("roles", _roles, "Mend the name, or create the role.", "schema", Status.WARNING),
    Check(
        "networks",
        _networks,
        "Put the section back as it was. If you renamed it, give it that ID as its id.",
        needs="schema",
    ),
    Check("sections", _sections, "Restart each conductor with them.", "schema", Status.WARNING),
    Check(
        "images",
        _images,
        "Make [images] store_path, owned by this user. Several conductors must share it.",
    ),
    *ovn_checks.CHECKS,
]
