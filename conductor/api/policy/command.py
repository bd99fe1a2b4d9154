"""`hostler-policy`: check the policy file, and print every rule as conductors would apply it."""

import argparse
import json
import signal
import sys
from collections.abc import Iterator, Mapping, Sequence

from conductor import policy as conductor_policy
from conductor.api.app import SERVICES
from conductor.api.policy.file import read_overrides
from hostler.conf import loading
from hostler.conf.schema import read_values
from hostler.model.errors import HostlerError
from hostler.runtime.text import one_line


def main() -> int:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # so that `| head` ends it quietly
    return run(sys.argv[1:])


def run(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="hostler-policy",
        description="Check the policy file, and print every rule with the routes that it guards.",
        allow_abbrev=False,
    )
    loading.add_source_arguments(parser, "hostler-conductor.conf")
    try:
        paths = loading.config_files("conductor", parser.parse_args(argv).sources)
        conf = loading.from_values(read_values(paths), "conductor")
        overrides = read_overrides(conf.oslo_policy.policy_file)
    except HostlerError as error:
        print(f"hostler-policy: {one_line(str(error))}", file=sys.stderr)
        return 2
    print("\n".join(_lines(overrides)))
    return 0


def _lines(overrides: Mapping[str, str]) -> Iterator[str]:
    """They are a policy file themselves, in which the defaults are comments."""
    guarded: dict[str, list[str]] = {}
    for service in SERVICES:
        for route in service.routes:
            action = f" ({route.action})" if route.action else ""
            line = f"# {route.method} {service.prefix}{route.path}{action}"
            guarded.setdefault(route.rule, []).append(line)
    for name in {**conductor_policy.DEFAULTS, **overrides}:
        if name == conductor_policy.PUBLIC:
            continue
        yield from dict.fromkeys(guarded.get(name, ()))
        if name in conductor_policy.DEFAULTS:
            yield f"#{json.dumps(name)}: {json.dumps(conductor_policy.DEFAULTS[name])}"
        if name in overrides:
            yield f"{json.dumps(name)}: {json.dumps(overrides[name])}"
        yield ""
