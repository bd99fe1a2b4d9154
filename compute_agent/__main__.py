"""hostler-compute-agent"""

import sys

from hostler.runtime import green


def main() -> int:
    green.patch()

    from compute_agent.service import AgentService
    from hostler.runtime.service import run_service

    return run_service("compute-agent", AgentService)


if __name__ == "__main__":
    sys.exit(main())
