"""The guards that keep leases and builds true to what operators edit."""

from unittest import mock

from conductor.lifecycle.transitions import Transitions
from hostler.ledger.servers import blockers
from hostler.ledger.session import Transaction
from scheduler.leases import recheck, reservations


def _no_lease_is_blocked():
    return mock.patch.object(blockers, "of_leases", lambda *_: {})


def _no_scheduler_hears_of_a_block():
    return mock.patch.object(Transaction, "touch_blocker", lambda *_: None)


def _no_build_is_called_off():
    return mock.patch.object(Transitions, "blocked", lambda *_: [])


def _no_rule_is_asked_again():
    return mock.patch.object(recheck, "forbidden_hosts", lambda *_: set())


def _bookings_are_judged_only_at_their_start():
    return mock.patch.object(reservations, "_note_changes", lambda *_: None)


WITHOUT = {
    "booking-rules": _no_rule_is_asked_again,
    "booking-reviews": _bookings_are_judged_only_at_their_start,
    "blocked-leases": _no_lease_is_blocked,
    "block-notices": _no_scheduler_hears_of_a_block,
    "call-offs": _no_build_is_called_off,
}
