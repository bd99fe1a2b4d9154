"""hostler-scheduler."""

import sys

from hostler.runtime import green


def main() -> int:
    green.patch()

    from hostler.runtime.service import run_service
    from scheduler.placement import watchdog
    from scheduler.service import SchedulerService

    watchdog.arm()
    try:
        return run_service("scheduler", SchedulerService)
    finally:
        watchdog.disarm()


if __name__ == "__main__":
    sys.exit(main())
