"""`hostler-conductor`."""

import sys

from hostler.runtime import green


def main() -> int:
    green.patch()

    from conductor.service import ConductorService
    from hostler.runtime.service import run_service

    return run_service("conductor", ConductorService)


if __name__ == "__main__":
    sys.exit(main())
