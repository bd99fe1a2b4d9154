"""`hostler keys`: the keys that sign tokens, and those that seal messages."""

import argparse
import os
import stat
import sys
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from oslo_config.cfg import ConfigOpts

from hostler.auth import message_keys
from hostler.auth.keys import Rotation, replace_keys, rotate_keys, seconds_since_rotation
from hostler.cli import Subcommands
from hostler.cli.controller import add_action
from hostler.model.errors import ConfigError, HostlerError
from hostler.runtime.text import one_line, suggestion
from hostler.runtime.users import become_owner_of

# Controllers on other machines use the old key until the folder is copied to them.
COPY_SECONDS = 86_400
MAX_NAME = 255


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = partial(add_action, Subcommands(parser), needs_ledger=False)
    add("init", _init, "make the keys that are missing, as after an upgrade")
    issue = add("issue", _issue, "print a host's key file")
    issue.add_argument("host", metavar="HOST", help="the [DEFAULT] host of its agent")
    issue.add_argument(
        "--serves",
        nargs="*",
        metavar="NAME",
        help="for an agent of several hosts: all of them, in place of those that it had",
    )
    revoke = add("revoke", _revoke, "shut out whoever has a host's key")
    revoke.add_argument("host", metavar="HOST", help="the [DEFAULT] host of its agent")
    rotate = add("rotate", _rotate, "use the staged key, stage another, and remove old ones")
    rotate.add_argument(
        "--messages",
        action="store_true",
        help="rotate the keys that seal messages, and not those that sign tokens",
    )
    rotate.add_argument(
        "--revoke-all",
        action="store_true",
        help="for keys that have leaked: replace them all, which ends every token, or with "
        "--messages shuts out every host",
    )


def _init(conf: ConfigOpts, _: argparse.Namespace) -> None:
    folder = conf.identity.key_repository
    become_owner_of(conf.state_path)
    made = message_keys.ensure_root_keys(folder)
    message_keys.ControllerKeys(folder)
    print(
        f"The message keys {'are' if made else 'were already'} in {message_keys.folder_in(folder)}."
    )
    print(_copy_advice(folder))


def _issue(conf: ConfigOpts, args: argparse.Namespace) -> None:
    folder, agent = conf.identity.key_repository, _name(args.host)
    key_file = message_keys.key_file_for(folder, agent)
    if args.serves is not None:
        message_keys.assign_hosts(folder, {agent: [_name(each) for each in args.serves]})
        print(_copy_advice(folder), file=sys.stderr)
    _close_output_to_others()
    print(key_file)


def _close_output_to_others() -> None:
    """A shell's `>` usually makes a file that all users can read."""
    with suppress(OSError):  # it has no descriptor, or is another user's
        found = os.fstat(output := sys.stdout.fileno())
        if stat.S_ISREG(found.st_mode):
            os.fchmod(output, found.st_mode & stat.S_IRWXU)


def _revoke(conf: ConfigOpts, args: argparse.Namespace) -> int:
    folder, agent = conf.identity.key_repository, _name(args.host)
    message_keys.revoke(folder, agent)
    print(f"The key of {agent} is revoked. `hostler keys issue {agent}` prints a new one.")
    print(_copy_advice(folder))
    if problem := _name_problem(conf, agent):
        print(f"hostler: {one_line(problem)}", file=sys.stderr)
    return 1 if problem else 0


def _name_problem(conf: ConfigOpts, agent: str) -> str | None:
    """A mistyped name would leave the real key working. Ask last: the ledger may be down."""
    if not conf.database.connection:
        return None
    # The ledger is slow to import, and no other action needs it.
    from hostler.ledger import hosts
    from hostler.ledger.ledger import Ledger
    from hostler.ledger.migrations.version import require_current

    try:
        with closing(Ledger(conf.database.connection)) as ledger:
            require_current(ledger)
            with ledger.read() as db:
                agents = {host.name: host.agent for host in hosts.get_all(db)}
    except HostlerError as error:
        return f"could not check that {agent} is an agent's name: {error}"
    if agent in agents.values():
        return None
    if agent in agents:
        return f"the host {agent} is served by {agents[agent]}, whose key still works"
    return f"no host has an agent named {agent}{suggestion(agent, set(agents.values()))}"


def _rotate(conf: ConfigOpts, args: argparse.Namespace) -> None:
    folder = conf.identity.key_repository
    if not args.messages:
        keep = conf.identity.token_expiration + COPY_SECONDS
        rotation = replace_keys(folder) if args.revoke_all else rotate_keys(folder, keep)
        _report(rotation, "signs tokens")
        if args.revoke_all:
            print("If the whole folder has leaked, run this again with --messages.")
    else:
        message_keys.ControllerKeys(folder)
        roots = message_keys.folder_in(folder)
        rotation = replace_keys(roots) if args.revoke_all else _rotate_roots(roots)
        _report(rotation, "seals messages")
        when = "now: until then it is shut out" if args.revoke_all else "before the next rotation"
        print(f"Give every host a new key from `hostler keys issue` {when}.")
    print(_copy_advice(folder))


def _rotate_roots(folder: Path) -> Rotation:
    """With an old root kept, a host could be heard, and given servers, and open no command."""
    age = seconds_since_rotation(folder)
    if age is not None and age <= COPY_SECONDS:
        raise ConfigError(
            "the message keys were rotated less than a day ago, and another rotation would cut "
            "off every host that has had no new key since. Wait, or if the keys have leaked, add "
            "--revoke-all"
        )
    return rotate_keys(folder, COPY_SECONDS)


def _report(rotation: Rotation, use: str) -> None:
    if rotation.signing:
        print(f"Key {rotation.signing} now {use}, and a new key is staged.")
    else:
        print("No key was staged, and now one is. It signs after the next rotation.")
    if rotation.removed:
        print(f"Keys removed: {', '.join(rotation.removed)}.")


def _copy_advice(folder: str) -> str:
    return f"If controllers on other machines have their own {folder}, copy it to them now."


def _name(text: str) -> str:
    if not (0 < len(text) <= MAX_NAME and text.isprintable() and text == text.strip()):
        raise ConfigError(f"{text!r:.80} is not a host's name")
    return text
