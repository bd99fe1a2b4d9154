"""`hostler check`: whether this machine's services have what they need.

Each service tries its own needs in a process of its own, as the user that it will run as.
"""

import argparse
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from hostler.cli.output import Terminal, add_json_argument, counted, print_json
from hostler.conf.loading import add_source_arguments, config_files
from hostler.conf.schema import read_values
from hostler.model.errors import ConfigError
from hostler.runtime.checks import Finding, Status
from hostler.runtime.text import suggestion

SERVICES = ("conductor", "scheduler", "compute-agent")
TIMEOUT_SECONDS = 180

_STYLES = {Status.OK: "green", Status.WARNING: "bold yellow", Status.FAILED: "bold red"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exit status: 0 if no check fails, 1 if one does, 2 if it could not check."
    parser.add_argument(
        "services",
        nargs="*",
        metavar="SERVICE",
        help=f"{', '.join(SERVICES)} (default: those that the configuration is for)",
    )
    add_source_arguments(parser, "the service's own file")
    add_json_argument(parser)


def run(args: argparse.Namespace) -> int:
    files = {name: config_files(name, args.sources) for name in SERVICES}
    for name in args.services:
        if name not in SERVICES:
            hint = suggestion(name, SERVICES) or f"; there are {', '.join(SERVICES)}"
            raise ConfigError(f"there is no service {name}{hint}")
    chosen = list(dict.fromkeys(args.services)) or _configured(files)
    with ThreadPoolExecutor() as pool:
        by_service = pool.map(lambda name: _check(name, files[name]), chosen)
        findings = [finding for found in by_service for finding in found]
    failures = sum(finding.status == Status.FAILED for finding in findings)
    if args.json:
        print_json({"passed": not failures, "checks": [each._asdict() for each in findings]})
    else:
        _show(Terminal(), findings, failures)
    return 1 if failures else 0


def _configured(files: dict[str, list[Path]]) -> list[str]:
    """Those with files of their own; or if none has any, those whose options are set."""
    if not any(files.values()):
        raise ConfigError("there is no configuration in /etc/hostler; name one with --config-file")
    if named := [name for name, paths in files.items() if any(_is_own(name, p) for p in paths)]:
        return named
    try:
        values = read_values(files["conductor"])
    except ConfigError:
        return ["conductor"]  # whose check reports it
    if "connection" not in values.get("database", {}):
        return ["compute-agent"]
    has_hosts = "compute_driver" in values.get("DEFAULT", {}) or values.get("simulated")
    return list(SERVICES) if has_hosts else ["conductor", "scheduler"]


def _is_own(name: str, path: Path) -> bool:
    return path.name == f"hostler-{name}.conf" or path.parent.name == f"hostler-{name}.conf.d"


def _check(name: str, paths: list[Path]) -> list[Finding]:
    files = (str(path.absolute()) for path in paths)
    command = [sys.executable, "-P", "-m", "hostler.runtime.check_process", name, *files]
    try:
        done = subprocess.run(command, capture_output=True, timeout=TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        raise ConfigError(f"the checks of the {name} did not end in {TIMEOUT_SECONDS} s") from None
    if done.returncode:
        last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise ConfigError(f"the checks of the {name} ended with {done.returncode}: {last_line}")
    # A driver's library may print lines of its own.
    lines = [line for line in done.stdout.splitlines() if line.startswith(b'{"service"')]
    return [Finding(**json.loads(line)) for line in lines]


def _show(terminal: Terminal, findings: list[Finding], failures: int) -> None:
    service = None
    for finding in findings:
        if finding.service != service:
            service = finding.service
            terminal.print(service, style="bold")
        status = (f"{finding.status:7}", _STYLES[finding.status])
        terminal.show("  ", status, f"  {finding.check:13}  {finding.message}")
        if finding.fix:
            terminal.show(f"{'':26}Fix: {finding.fix}")
    terminal.print(f"{counted(failures, 'check')} failed." if failures else "No check failed.")
