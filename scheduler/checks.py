"""What a scheduler needs before it can work."""

from oslo_config.cfg import ConfigOpts

from hostler.auth.message_keys import ControllerKeys, folder_in
from hostler.conf import nova
from hostler.ledger.checks import DATABASE
from hostler.model.errors import ConfigErrors
from hostler.runtime.checks import BROKER, CONTROLLER_ACCEPTED, Check, Status
from scheduler.placement.scoring import load_rules


def _rules(conf: ConfigOpts) -> str:
    rules = load_rules(conf)
    return f"It has {len(rules.filters)} filters and {len(rules.weighers)} weighers."


def _options(conf: ConfigOpts) -> str:
    if notes := list(nova.notes(conf)):
        raise ConfigErrors(notes)
    return "None is needless."


def _keys(conf: ConfigOpts) -> str:
    ControllerKeys(conf.identity.key_repository)
    return f"Those in {folder_in(conf.identity.key_repository)} are sound."


CHECKS = [
    BROKER,
    *DATABASE,
    Check("keys", _keys, "Copy the keys of a conductor, and make them this user's."),
    CONTROLLER_ACCEPTED,
    Check("rules", _rules, "Mend or remove the package with that rule."),
    Check("options", _options, "Remove those, or leave them.", on_error=Status.WARNING),
]
