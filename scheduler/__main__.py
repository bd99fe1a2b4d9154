"""hostler-scheduler."""

import sys

from hostler.runtime import green


def main() -> int:
    green.patch()

    from hostler.runtime.service import run_service
    from scheduler.service import SchedulerService

    return run_service("scheduler", SchedulerService)


if __name__ == "__main__":
    sys.exit(main())
