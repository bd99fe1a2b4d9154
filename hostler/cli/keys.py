"""`hostler keys rotate`: change the key that signs tokens."""

import argparse

from hostler.conf import loading
from hostler.conf.schema import read_values
from hostler.identity.keys import replace_keys, rotate_keys

# Conductors on other machines sign with the old key until the folder is copied to them.
COPY_SECONDS = 86_400


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)
    summary = "sign with the staged key, stage another, and remove those that no token needs"
    rotate = actions.add_parser("rotate", help=summary, description=summary, allow_abbrev=False)
    loading.add_source_arguments(rotate, "hostler-conductor.conf")
    rotate.add_argument(
        "--revoke-all",
        action="store_true",
        help="for keys that have leaked: replace them all, which ends every token",
    )


def run(args: argparse.Namespace) -> int:
    values = read_values(loading.config_files("conductor", args.sources))
    identity = loading.from_values(values, "conductor").identity
    folder = identity.key_repository
    if args.revoke_all:
        rotation = replace_keys(folder)
    else:
        rotation = rotate_keys(folder, identity.token_expiration + COPY_SECONDS)
    if rotation.signing:
        print(f"Key {rotation.signing} now signs tokens, and a new key is staged.")
    else:
        print("No key was staged, and now one is. It signs after the next rotation.")
    if rotation.removed:
        print(f"Keys removed: {', '.join(rotation.removed)}.")
    print(f"If conductors on other machines have their own {folder}, copy it to them now.")
    return 0
