"""The quotas that the API shows, and a project's figures for them."""

from collections.abc import Iterable

from msgspec.structs import asdict

from conductor.api.framework import fields
from conductor.api.framework.routes import Json, Request
from conductor.quotas import default_limits
from hostler.ledger import quotas, server_groups
from hostler.ledger.session import Reader
from hostler.model.quotas import UNLIMITED, Limits

GROUPS = ("server_groups", "server_group_members")

# Clients expect these, with Nova's defaults. They are stored and shown, and nothing counts
# against them, since Hostler has no such things.
_FILES = {
    "injected_files": 5,
    "injected_file_content_bytes": 10240,
    "injected_file_path_bytes": 255,
}
_NETWORK = dict.fromkeys(
    ("fixed_ips", "floating_ips", "security_groups", "security_group_rules"), UNLIMITED
)


def names(version: int, network_until: int = 35) -> list[str]:
    return [
        *("instances", "cores", "ram", "metadata_items", *GROUPS, "key_pairs"),
        *(_FILES if version <= 56 else ()),
        *(_NETWORK if version <= network_until else ()),
    ]


def schemas(quota_names: Iterable[str]) -> dict[str, fields.Schema]:
    return dict.fromkeys(quota_names, fields.integer(UNLIMITED))


def limits_of(
    request: Request, db: Reader, project_id: str, user_id: str = quotas.ALL_USERS
) -> Limits:
    defaults = {**_FILES, **_NETWORK, **default_limits(request.conf)}
    return quotas.limits_on_user(db, project_id, user_id, defaults)


def usage_of(db: Reader, project_id: str, user_id: str = quotas.ALL_USERS) -> dict[str, int]:
    """Only the quotas that have a total, for the whole project or for one user in it."""
    if user_id:
        used = quotas.user_usage(db, project_id, user_id)
    else:
        used = quotas.usage(db, [project_id])[project_id]
    return asdict(used) | {"server_groups": server_groups.count(db, project_id, user_id)}


def view(limits: Limits, quota_names: Iterable[str]) -> Json:
    return {name: limits[name] for name in quota_names}
