"""One test's part of a running cloud: hosts of its own, in an availability zone of its own.

A test takes the `cloud` fixture, and runs once on each backend. Marks say what it needs:

    @pytest.mark.hosts(a="8c/16G", rack=shape("4c/8G", count=50, build_seconds=5))
    @pytest.mark.options(scheduler={"max_attempts": 2})  # other settings cost another start
    @pytest.mark.processes(schedulers=1)  # and so do these
    @pytest.mark.backends("sqlite-redis")
    def test_something(cloud):
        assert cloud.member.boot("1c/1G").host == cloud.host("a")

The fixture ends each test with an audit, so a test must mend whatever drift it has planted.
Before that it lets held steps go on, and confirms the moves that wait for it; afterwards it cancels
the leases that are still open.
"""

import os
import subprocess
import sys

from tests.support.cloud_view import CloudView

HOSTLER = [sys.executable, "-c", "from hostler.cli.main import main; raise SystemExit(main())"]


class ProcessCloud(CloudView):
    def run_hostler(self, *arguments, account="hostler"):
        """Run `hostler` in a process of its own, as a user of this cloud would."""
        clouds = str(self.plane.local.state.root / "clouds.yaml")
        environment = {key: text for key, text in os.environ.items() if not key.startswith("OS_")}
        environment |= {"OS_CLIENT_CONFIG_FILE": clouds, "OS_CLOUD": account}
        return subprocess.run(
            [*HOSTLER, *arguments], env=environment, capture_output=True, text=True
        )
