"""The process that `hostler check` runs for an agent."""

from hostler.runtime import green

if __name__ == "__main__":
    green.patch()

    from compute_agent.checks import CHECKS
    from hostler.runtime.checks import report

    report("compute-agent", CHECKS)
