"""hostler-scheduler."""

import sys

from hostler.runtime import green


def main() -> int:
    green.patch()

    from hostler.runtime.service import run_service
    from scheduler.placement import guard
    from scheduler.service import SchedulerService

    guard.arm()
    try:
        return run_service("scheduler", SchedulerService)
    finally:
        guard.disarm()


if __name__ == "__main__":
    sys.exit(main())
