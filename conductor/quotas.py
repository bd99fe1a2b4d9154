"""The quotas that apply where no admin has set others."""

from oslo_config.cfg import ConfigOpts

from hostler.model.quotas import Limits


def default_limits(conf: ConfigOpts) -> Limits:
    return dict(conf.quota)
