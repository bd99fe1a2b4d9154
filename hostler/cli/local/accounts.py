"""A local cloud's two accounts."""

from msgspec.structs import replace

from hostler.auth.bootstrap import ensure_account, has_password
from hostler.cli.local.settings import Settings, new_password
from hostler.ledger import identity
from hostler.ledger.ledger import Ledger


def set_up_accounts(ledger: Ledger, settings: Settings) -> Settings:
    """The admin can always log in afterwards. Whatever was done to `demo` stands."""
    with ledger.read() as db:
        is_ours = any(identity.find_users(db, id=user_id) for user_id in settings.user_ids)
    if is_ours and not has_password(ledger, "admin", settings.admin_password):
        # It may have been changed because it had leaked.
        settings = replace(settings, admin_password=new_password())
    for account in (settings.admin,) if is_ours else (settings.admin, settings.demo):
        ensure_account(ledger, account.user, account.password, account.project, account.role)
    with ledger.read() as db:
        users = [*identity.find_users(db, name="admin"), *identity.find_users(db, name="demo")]
    return replace(settings, user_ids=tuple(user.id for user in users))
