"""What the commands that work on a conductor's database and files have in common."""

import argparse

from oslo_config.cfg import ConfigOpts

from hostler.conf.loading import add_source_arguments, config_files, load_files


def add_config_arguments(parser: argparse.ArgumentParser) -> None:
    add_source_arguments(parser, "hostler-conductor.conf")


def conductor_conf(args: argparse.Namespace) -> ConfigOpts:
    return load_files("conductor", config_files("conductor", args.sources))
