"""Packs or spreads servers whose images have properties in common."""

import numpy as np
from oslo_config.cfg import ConfigOpts

from scheduler.rules import Hosts, Request, Scores
from scheduler.weighers.base import ConfiguredWeigher


class ImagePropsWeigher(ConfiguredWeigher):
    reads_residents = True
    multiplier_key = "image_props_weight_multiplier"

    def __init__(self, conf: ConfigOpts) -> None:
        super().__init__(conf)
        pairs = (item.split("=") for item in conf.filter_scheduler.image_props_weight_setting)
        self._weights = {key.strip(): float(weight) for key, weight in pairs}

    def applies(self, request: Request) -> bool:
        return bool(request.image.properties)

    def scores(self, hosts: Hosts, request: Request) -> Scores:
        scores = np.zeros(len(hosts))
        for key, value in request.image.properties.items():
            if weight := self._weights.get(key, 0.0) if self._weights else 1.0:
                scores += weight * hosts.residents_with(key, value)
        return scores
