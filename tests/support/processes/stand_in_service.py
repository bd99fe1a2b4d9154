"""The smallest real service: it answers HTTP with its pid, on the product's own runtime.

`/slow/PATH` creates PATH.began and answers once PATH exists. `/log/TEXT` logs TEXT.
`/busy/SECONDS` keeps the event loop from turning. `/hang` does so for ever.
"""

from hostler.runtime import green

green.patch()

import logging  # noqa: E402
import os  # noqa: E402
import sys  # noqa: E402
import time  # noqa: E402
from pathlib import Path  # noqa: E402

from hostler.runtime import systemd  # noqa: E402
from hostler.runtime.http import serve_http  # noqa: E402
from hostler.runtime.service import Service, run_service  # noqa: E402


def _spin(seconds):
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        pass


def app(environ, start_response):
    action, _, argument = environ["PATH_INFO"][1:].partition("/")
    if action == "slow":
        Path(f"{argument}.began").touch()
        while not green.blocking(Path(argument).exists):
            time.sleep(0.01)
    elif action == "log":
        logging.getLogger("stand_in").warning("Got %s", argument)
    elif action == "busy":
        _spin(float(argument))
    elif action == "hang":
        systemd.HUNG_SECONDS = 0.0
        time.sleep(0.5)  # the loop turns once more, and notes the new limit
        _spin(float("inf"))
    elif action == "fail":
        raise RuntimeError("a secret")
    start_response("200 OK", [])
    return [str(os.getpid()).encode()]


class StandIn(Service):
    def __init__(self, conf):
        self.conf = conf

    def start(self):
        api = self.conf.api
        self.server = serve_http(app, api.listen, api.port, api.ssl_cert_file, api.ssl_key_file)

    def stop(self):
        self.server.stop()


if __name__ == "__main__":
    sys.exit(run_service("stand-in", StandIn))
