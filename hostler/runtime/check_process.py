"""The process that `hostler check` runs. Its arguments are a service and that service's files."""

import importlib
import json
import os
import sys
from pathlib import Path

from hostler.runtime import green

if __name__ == "__main__":
    green.patch()

    from hostler.runtime.checks import findings

    service, *files = sys.argv[1:]
    checks = importlib.import_module(f"{service.replace('-', '_')}.checks").CHECKS
    for finding in findings(service, list(map(Path, files)), checks):
        print(json.dumps(finding._asdict()), flush=True)
    os._exit(0)  # a check that hangs still has its thread
