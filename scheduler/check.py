"""The process that `hostler check` runs for a scheduler."""

from hostler.runtime import green

if __name__ == "__main__":
    green.patch()

    from hostler.runtime.checks import report
    from scheduler.checks import CHECKS

    report("scheduler", CHECKS)
