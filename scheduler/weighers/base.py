"""What the built-in weighers have in common."""

from oslo_config.cfg import ConfigOpts

from scheduler.rules import Hosts, Request, Weigher


class ConfiguredWeigher(Weigher):
    """Its multiplier is the option of [filter_scheduler] that is named like its aggregate key."""

    def __init__(self, conf: ConfigOpts) -> None:
        self.multiplier = conf.filter_scheduler[self.multiplier_key]


class HostWeigher(ConfiguredWeigher):
    """It applies to every request and reads nothing of it, so all shapes share its scores."""

    shape_only = True

    def score(self, host: Hosts, request: Request) -> float:
        """The same as `scores`, for a view of one host. It is asked after every claim."""
        return float(self.scores(host, request).item())
