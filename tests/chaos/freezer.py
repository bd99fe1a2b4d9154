"""A filter that freezes its scheduler, which runs it inside the transaction of a placement."""

import os
import signal
from contextlib import suppress
from pathlib import Path

from scheduler.rules import Filter

TRIGGER = "freeze"  # in the cloud's folder
FROZEN = "frozen"


class Freezer(Filter):
    order = 1

    def applies(self, request):
        with suppress(FileNotFoundError):
            Path(TRIGGER).rename(FROZEN)
            os.kill(os.getpid(), signal.SIGSTOP)
        return False

    def passes(self, hosts, request):
        raise NotImplementedError

    def reasons(self, host, request):
        raise NotImplementedError


def install(folder):
    """Whoever has `folder` on its path then loads the filter."""
    (metadata := folder / "freezer-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: freezer\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(f"[hostler.filters]\nfreezer = {__name__}:Freezer\n")
