"""The guards that keep leases and builds true to what operators edit."""

from unittest import mock

from conductor import blocked
from hostler.ledger import blockers
from hostler.ledger.session import Transaction


def _no_lease_is_blocked():
    return mock.patch.object(blockers, "of_leases", lambda *_: {})


def _no_scheduler_hears_of_a_block():
    return mock.patch.object(Transaction, "touch_blocker", lambda *_: None)


def _no_build_is_called_off():
    return mock.patch.object(blocked, "happenings", lambda *_: [])


WITHOUT = {
    "blocked-leases": _no_lease_is_blocked,
    "block-notices": _no_scheduler_hears_of_a_block,
    "call-offs": _no_build_is_called_off,
}
