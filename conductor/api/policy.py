"""`hostler-policy`, and the entry points for oslo.policy's tools."""

import argparse
import json
import signal
import sys
from collections.abc import Iterator, Mapping, Sequence

from oslo_config import cfg
from oslo_policy import policy

from conductor.api.policy_files import read_overrides
from conductor.api.routes import APIS
from conductor.policy import DEFAULTS, PUBLIC
from hostler.conf import loading
from hostler.model.errors import HostlerError
from hostler.runtime.text import one_line, print_error


def list_rules() -> list[policy.RuleDefault]:
    """Every rule that a policy file may set, with the routes that it guards."""
    guarded: dict[str, list[policy.Operation]] = {name: [] for name in DEFAULTS}
    for api in APIS:
        for route in api.routes:
            path = api.prefix + route.path + (f" ({route.action})" if route.action else "")
            guarded[route.rule].append({"method": route.method, "path": path})
    return [
        policy.DocumentedRuleDefault(name, DEFAULTS[name], "It guards:", routes)
        if routes
        else policy.RuleDefault(name, DEFAULTS[name])
        for name, routes in sorted(guarded.items())
        if name != PUBLIC
    ]


def get_enforcer() -> policy.Enforcer:
    """For oslo.policy's tools, which have read their own --config-file into the global options."""
    enforcer = policy.Enforcer(cfg.CONF)
    enforcer.register_defaults(list_rules())
    return enforcer


def main() -> int:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # so that `| head` ends it quietly
    return run(sys.argv[1:])


def run(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="hostler-policy",
        description="Check the policy files, and print every rule with the routes that it guards.",
        allow_abbrev=False,
    )
    loading.add_source_arguments(parser, "hostler-conductor.conf")
    try:
        paths = loading.config_files("conductor", parser.parse_args(argv).sources)
        conf = loading.load_files("conductor", paths, complete=False)
        overrides = read_overrides(conf)
    except HostlerError as error:
        print_error("hostler-policy", error)
        return 2
    for note in overrides.notes:
        print(f"hostler-policy: warning: {one_line(note)}", file=sys.stderr)
    print("\n".join(_lines(overrides.checks)))
    return 0


def _lines(overrides: Mapping[str, str]) -> Iterator[str]:
    """They are a policy file themselves, in which the defaults are comments."""
    rules = {rule.name: rule for rule in list_rules()}
    for name in {**rules, **overrides}:
        if rule := rules.get(name):
            yield from (f"# {r['method']} {r['path']}" for r in getattr(rule, "operations", ()))
            yield f"#{json.dumps(name)}: {json.dumps(rule.check_str)}"
        if name in overrides:
            yield f"{json.dumps(name)}: {json.dumps(overrides[name])}"
        yield ""
