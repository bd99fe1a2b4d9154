"""Quotas of networks, ports and the rest. Each has the name of its kind of resource."""

from oslo_config.cfg import ConfigOpts

from conductor.context import Context, read, transaction
from conductor.identity.accounts import require_project
from conductor.networking.room import Room
from hostler.ledger import quotas
from hostler.ledger.networking import resources
from hostler.ledger.session import Reader
from hostler.model.errors import Invalid
from hostler.model.quotas import UNLIMITED, Limits


def require_room(db: Reader, conf: ConfigOpts, project_id: str, kind: str, count: int) -> None:
    """Call it before they are added."""
    Room(db, conf, [project_id]).take(project_id, kind, count)


def defaults(context: Context) -> Limits:
    return dict(context.conf.network_quota)


def get(context: Context, project_id: str) -> tuple[Limits, Limits]:
    """The limits and the usage."""
    context.require(context.rule, project_id)
    with read(context) as db:
        limits, used = limits_of(context, db, project_id), resources.usage(db, [project_id])
    return limits, {kind: used[project_id, kind] for kind in limits}


def customized(context: Context) -> dict[str, Limits]:
    """The limits of each project that has any of its own."""
    with read(context) as db:
        own = quotas.limits_named(db, list(defaults(context)))
    return {
        project_id: {**defaults(context), **limits}
        for project_id, limits in own.items()
        if context.may(context.rule, project_id)
    }


def update(context: Context, project_id: str, new: Limits, force: bool) -> Limits:
    context.require(context.rule, project_id)
    with transaction(context) as tx:
        require_project(context, tx, project_id)
        used = resources.usage(tx, [project_id])
        for kind, limit in new.items():
            if not force and UNLIMITED < limit < used[project_id, kind]:
                raise Invalid(
                    f"Quota limit {limit} for {kind} must be at least the "
                    f"{used[project_id, kind]} in use, unless force is true."
                )
        quotas.set_limits(tx, project_id, new)
        return limits_of(context, tx, project_id)


def reset(context: Context, project_id: str) -> None:
    context.require(context.rule, project_id)
    with transaction(context) as tx:
        quotas.clear_limits(tx, list(defaults(context)), project_id=project_id)


def limits_of(context: Context, db: Reader, project_id: str) -> Limits:
    own = quotas.own_limits(db, [project_id])[project_id]
    return {kind: own.get(kind, default) for kind, default in defaults(context).items()}
