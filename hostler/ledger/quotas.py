"""Projects' limits, and running totals of their usage."""

from collections.abc import Collection, Mapping

import sqlalchemy as sa
from msgspec.structs import asdict

from hostler.ledger.rows import among, rows_for
from hostler.ledger.schema import quota_limits, quota_usage
from hostler.ledger.session import Reader, Transaction
from hostler.model.quotas import Limits, Usage

ALL_PROJECTS = ""

_LIMITS = sa.select(quota_limits).where(among(quota_limits.c.project_id))
_USAGE = sa.select(quota_usage).where(among(quota_usage.c.project_id))
_ADD_USAGE = (
    quota_usage.update()
    .where(quota_usage.c.project_id == sa.bindparam("project"))
    .values(
        {
            name: quota_usage.c[name] + sa.bindparam(f"more_{name}")
            for name in Usage.__struct_fields__
        }
    )
)


def limits(db: Reader, project_ids: Collection[str], defaults: Limits) -> dict[str, Limits]:
    """Each project's own limits, over those set for all projects, over the given defaults."""
    set_for: dict[str, dict[str, int]] = {key: {} for key in (ALL_PROJECTS, *project_ids)}
    for project_id, name, value in rows_for(db, _LIMITS, set_for):
        set_for[project_id][name] = value
    return {key: {**defaults, **set_for[ALL_PROJECTS], **set_for[key]} for key in project_ids}


def set_limits(tx: Transaction, project_id: str, new: Limits) -> None:
    """Limits that are not named stay as they are."""
    theirs = quota_limits.c.project_id == project_id
    tx.execute(quota_limits.delete().where(theirs, quota_limits.c.name.in_(new)))
    tx.execute_many(
        quota_limits.insert(),
        [{"project_id": project_id, "name": name, "value": value} for name, value in new.items()],
    )


def clear_limits(tx: Transaction, project_id: str) -> None:
    tx.execute(quota_limits.delete().where(quota_limits.c.project_id == project_id))


def usage(db: Reader, project_ids: Collection[str]) -> dict[str, Usage]:
    found = dict.fromkeys(project_ids, Usage())
    found.update((row[0], Usage(*row[1:])) for row in rows_for(db, _USAGE, project_ids))
    return found


def add_usage(tx: Transaction, extra: Mapping[str, Usage]) -> None:
    """Negative amounts give quota back."""
    for project_id, amounts in extra.items():
        more = {f"more_{name}": amount for name, amount in asdict(amounts).items()}
        if not tx.execute(_ADD_USAGE, {"project": project_id, **more}).rowcount:
            tx.execute(quota_usage.insert(), {"project_id": project_id, **asdict(amounts)})
