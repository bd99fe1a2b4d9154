"""The writer, as a part of a conductor."""

from contextlib import suppress

from conductor.ovn.writer import Writer
from conductor.trigger import Trigger
from hostler.ledger.ledger import Ledger
from hostler.ledger.session import Transaction
from hostler.model.errors import Unavailable

POLL_SECONDS = 0.1  # for what schedulers and other conductors commit
CHASSIS_SECONDS = 1.0


class OvnTrigger(Trigger):
    def __init__(self, ledger: Ledger, writer: Writer) -> None:
        self._writer = writer
        super().__init__("ovn", "Writing to OVN", ledger, POLL_SECONDS)

    def stop(self) -> None:
        self._writer.interrupt()
        super().stop()
        with suppress(Unavailable):  # its turn will lapse
            self._writer.close()

    def _committed(self, tx: Transaction) -> None:
        if tx.changed_networking and self._writer.is_writing:
            self.wake()

    def _run(self) -> None:
        self._writer.run()
