"""What a scheduler needs before it can work."""

from oslo_config.cfg import ConfigOpts

from hostler.ledger.checks import DATABASE
from hostler.runtime.checks import BROKER, Check
from scheduler.loading import load_rules


def _rules(conf: ConfigOpts) -> str:
    rules = load_rules(conf)
    return f"It has {len(rules.filters)} filters and {len(rules.weighers)} weighers."


CHECKS = [BROKER, *DATABASE, Check("rules", _rules, "Mend or remove the package with that rule.")]
