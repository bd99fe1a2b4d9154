"""Gathers what each guest's config drive holds, and its NICs."""

from collections.abc import Sequence

from oslo_config.cfg import ConfigOpts

from hostler.ledger.session import Reader
from hostler.model.guest_specs import Nic, Seed
from hostler.model.servers import Server


class Seeds:
    def __init__(self, conf: ConfigOpts) -> None:
        self._conf = conf

    def of(self, db: Reader, making: Sequence[Server]) -> dict[str, tuple[Seed, tuple[Nic, ...]]]:
        """By server id."""
        return {server.id: (Seed(hostname=server.hostname), ()) for server in making}
