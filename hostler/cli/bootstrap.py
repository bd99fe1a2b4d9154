"""`hostler bootstrap`: a cloud's keys and first admin, or a way back in."""

import argparse
import getpass
import sys
from contextlib import closing
from pathlib import Path

from oslo_config.cfg import ConfigOpts

from hostler.auth.bootstrap import ensure_account
from hostler.auth.keys import load_keys
from hostler.auth.message_keys import ensure_root_keys
from hostler.cli.controller import set_action
from hostler.ledger.ledger import Ledger
from hostler.ledger.migrations.version import require_current
from hostler.ledger.networking import declared
from hostler.model.errors import ConfigError
from hostler.runtime.files import decode_text, read_text
from hostler.runtime.users import become_owner_of

MAX_PASSWORD = 4096
MAX_NAME = 64


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Run again, it keeps the keys, enables the user and sets the password anew."
    set_action(parser, _bootstrap)
    parser.add_argument("--user", default="admin", help="the admin's name (default: admin)")
    parser.add_argument("--project", default="admin", help="the admin's project (default: admin)")
    parser.add_argument(
        "--password-file",
        metavar="PATH",
        help="a file whose one line is the password, or - for standard input (default: ask)",
    )


def _bootstrap(conf: ConfigOpts, args: argparse.Namespace) -> None:
    if conf.api.auth_strategy == "keystone":
        if args.password_file or (args.user, args.project) != ("admin", "admin"):
            raise ConfigError(
                "with [api] auth_strategy = keystone there is no account to make; "
                "leave out --user, --project and --password-file"
            )
        become_owner_of(conf.state_path)
        _make_keys(conf)
        return
    user, project = _name("--user", args.user), _name("--project", args.project)
    password = _password(args.password_file, user)  # while root's files can still be read
    become_owner_of(conf.state_path)
    with closing(Ledger(conf.database.connection)) as ledger:
        require_current(ledger)
        _make_keys(conf)
        ensure_account(ledger, user, password, project, "admin")
        ledger.write(lambda tx: declared.share(tx, conf))
    print(f"The user {user} has that password, and is an admin in the project {project}.")


def _make_keys(conf: ConfigOpts) -> None:
    folder = Path(conf.identity.key_repository)
    if folder.parent == Path(conf.state_path) and not folder.parent.is_dir():
        raise ConfigError(
            f"[DEFAULT] state_path: {conf.state_path} does not exist; "
            "make it, owned by the conductor's user"
        )
    ensure_root_keys(folder)
    load_keys(folder)
    print(f"The keys are in {folder}. Every conductor and scheduler needs the same ones.")


def _name(flag: str, text: str) -> str:
    name = text.strip()
    if not (0 < len(name) <= MAX_NAME and name.isprintable()):
        raise ConfigError(f"{flag} must be 1 to {MAX_NAME} printable characters")
    return name


def _password(path: str | None, user: str) -> str:
    if path is None:
        text = _ask(user)
    elif path == "-":
        data = sys.stdin.buffer.read(8 * MAX_PASSWORD)
        text = decode_text(data, lambda _: ConfigError("the password must be UTF-8"))
    else:
        text = read_text(Path(path))
    password = text.strip("\n")
    if not (password.strip() and len(password) <= MAX_PASSWORD and password.isprintable()):
        raise ConfigError(f"the password must be one line of 1 to {MAX_PASSWORD} characters")
    return password


def _ask(user: str) -> str:
    if not sys.stdin.isatty():
        raise ConfigError(
            "there is no terminal at which to ask for a password; use --password-file"
        )
    try:
        password = getpass.getpass(f"Password for {user}: ")
        if password != getpass.getpass("Again: "):
            raise ConfigError("the two passwords differ")
    except EOFError:
        raise ConfigError("no password was given") from None
    return password
