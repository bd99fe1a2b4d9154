"""A restart of `hostler up` gives back no access that an admin has taken away."""

import pytest
from msgspec.structs import replace

from hostler.auth.passwords import hash_password, verify_password
from hostler.cli.local.seed import set_up_accounts
from hostler.cli.local.settings import Settings
from hostler.ledger import identity

pytestmark = pytest.mark.usefixtures("cheap_hashes")


@pytest.fixture
def up(ledger):
    return lambda settings: set_up_accounts(ledger, settings)


def _user(ledger, name):
    return next(iter(ledger.write(lambda tx: identity.find_users(tx, name=name))), None)


def test_a_disabled_demo_stays_disabled(ledger, up):
    settings = up(Settings())
    (project,) = ledger.write(lambda tx: identity.find_projects(tx, name="demo"))
    user = _user(ledger, "demo")
    ledger.write(lambda tx: identity.save_project(tx, replace(project, enabled=False)))
    ledger.write(lambda tx: identity.save_user(tx, replace(user, enabled=False)))
    assert up(settings) == settings
    assert not _user(ledger, "demo").enabled
    assert not ledger.write(lambda tx: identity.find_projects(tx, name="demo"))[0].enabled


def test_a_deleted_demo_stays_deleted(ledger, up):
    settings = up(Settings())
    user = _user(ledger, "demo")
    ledger.write(lambda tx: identity.delete_user(tx, user.id))
    up(up(settings))
    assert _user(ledger, "demo") is None


def test_the_admin_gets_back_in_but_never_with_a_password_that_was_changed(ledger, up):
    before = up(Settings())
    admin, changed = _user(ledger, "admin"), hash_password("changed")
    ledger.write(lambda tx: identity.set_password_hash(tx, admin.id, changed))
    after = up(before)
    stored = _user(ledger, "admin").password_hash
    assert verify_password(after.admin_password, stored)
    assert not verify_password(before.admin_password, stored)


def test_the_ledger_of_another_cloud_gets_this_ones_passwords(ledger, up):
    up(Settings())
    ours = Settings(user_ids=("of another ledger",))
    assert up(ours).admin_password == ours.admin_password
    assert verify_password(ours.admin_password, _user(ledger, "admin").password_hash)
    assert verify_password(ours.demo_password, _user(ledger, "demo").password_hash)
