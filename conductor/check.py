"""The process that `hostler check` runs for a conductor."""

from hostler.runtime import green

if __name__ == "__main__":
    green.patch()

    from conductor.checks import CHECKS
    from hostler.runtime.checks import report

    report("conductor", CHECKS)
