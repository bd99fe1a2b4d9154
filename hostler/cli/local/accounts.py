"""A local cloud's two accounts."""

from msgspec.structs import replace

from hostler.cli.local.settings import Settings, new_password
from hostler.identity.bootstrap import ensure_account
from hostler.identity.passwords import verify_password
from hostler.ledger import accounts
from hostler.ledger.session import Transaction


def set_up_accounts(tx: Transaction, settings: Settings) -> Settings:
    """The admin can always log in afterwards. Whatever was done to `demo` stands."""
    is_ours = any(accounts.find_users(tx, id=user_id) for user_id in settings.user_ids)
    if is_ours and not _has_password(tx, "admin", settings.admin_password):
        # It may have been changed because it had leaked.
        settings = replace(settings, admin_password=new_password())
    for account in (settings.admin,) if is_ours else (settings.admin, settings.demo):
        ensure_account(tx, account.user, account.password, account.project, account.role)
    users = [*accounts.find_users(tx, name="admin"), *accounts.find_users(tx, name="demo")]
    return replace(settings, user_ids=tuple(user.id for user in users))


def _has_password(tx: Transaction, name: str, password: str) -> bool:
    users = accounts.find_users(tx, name=name)
    return any(verify_password(password, user.password_hash) for user in users)
