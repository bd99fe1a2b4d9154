"""The operations that every resource of the Networking API shares.

They open the transaction, find and authorise the resource, and check its quota and its revision.
What is left is the resource's own work, which its `Kind` names.
"""

import secrets
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from typing import Any, Generic

from conductor.context import Context, read, transaction
from conductor.identity.accounts import require_project
from conductor.networking.room import Room
from hostler.ledger.networking import search
from hostler.ledger.networking.resources import R, Resources
from hostler.ledger.session import Condition, Reader, Transaction
from hostler.model.errors import Invalid, NotFound, PreconditionFailed
from hostler.model.ids import time_ordered_id

MOST_TAGS = 50
_FEW = 5  # resources in one create

Fields = dict[str, Any]  # by the names of a resource's fields, and of whatever else was given
Shown = tuple[R, Mapping[str, Any]]  # a resource, with its details


@dataclass(frozen=True, kw_only=True, eq=False)
class Kind(Generic[R]):
    rows: Resources[R]
    title: str  # as it begins a message: "Security group"
    # It stores them, and returns them in order. Each has a `stamp`, and the rest of what was given.
    create: Callable[[Context, Transaction, list[Fields]], Sequence[R]]
    # It stores and returns the revised resource. None will do if the changes need no checks.
    update: Callable[[Context, Transaction, R, Fields], R] | None = None
    delete: Callable[[Context, Transaction, R], None]
    # Before a delete, with no transaction open, since it may wait for a host. Whether it had to.
    detach: Callable[[Context, R, Callable[[], None]], bool] | None = None
    # By id, what is shown of each besides its fields, or in their place.
    details: Callable[[Context, Reader, Sequence[R]], Mapping[str, Mapping[str, Any]]] | None = None
    # The caller also sees other projects' rows that meet any of these.
    shared: Callable[[Context, Reader], Sequence[Condition]] = lambda context, db: ()
    # Another project for which the request's rule may allow a change, such as its network's.
    co_owner: Callable[[Context, Reader, R], str | None] = lambda context, db, resource: None
    # By field, the rows that have any of these values, where no plain column says so.
    conditions: Mapping[str, Callable[[Context, Sequence[Any]], Condition]] = field(
        default_factory=dict
    )

    @property
    def name(self) -> str:
        return self.rows.kind

    @property
    def show_rule(self) -> str:
        return f"get_{self.name}"

    def not_found(self, id_: str) -> NotFound:
        type_name = f"{self.title.title().replace(' ', '')}NotFound"
        return NotFound(f"{self.title} {id_} could not be found.").named(type_name)


def one_by_one(
    create_one: Callable[[Context, Transaction, Fields], R],
) -> Callable[[Context, Transaction, list[Fields]], list[R]]:
    """A `Kind.create` from a function that checks and stores one."""
    return lambda context, tx, wanted: [create_one(context, tx, each) for each in wanted]


def stamp(tx: Transaction, project_id: str) -> Fields:
    """The id, the owner and the times of a new resource."""
    id_ = time_ordered_id(tx.now, secrets.randbits(62))
    return {"id": id_, "project_id": project_id, "created_at": tx.now, "updated_at": tx.now}


def calling(context: Context, verb: str, kind: Kind[R], project_id: str | None = None) -> Context:
    """For a request that does the work of another route, and so must pass that route's rule."""
    rule = f"{verb}_{kind.name}"
    context.require(rule, project_id)
    return replace(context, rule=rule)


def find(context: Context, db: Reader, kind: Kind[R], id_: str) -> R:
    """What the caller may not see is as if it did not exist."""
    found = kind.rows.get(db, id_)
    if found is None or not is_visible(context, db, kind, found):
        raise kind.not_found(id_)
    return found


def is_visible(context: Context, db: Reader, kind: Kind[R], resource: R) -> bool:
    return context.may(kind.show_rule, resource.project_id) or (
        context.may(kind.show_rule)
        and search.is_in(db, kind.rows, resource.id, kind.shared(context, db))
    )


def authorized(context: Context, db: Reader, kind: Kind[R], id_: str) -> R:
    """As `find`, if the request's rule also allows it for the resource's owner."""
    found = find(context, db, kind, id_)
    if not context.may(context.rule, found.project_id):
        context.require(context.rule, kind.co_owner(context, db, found) or found.project_id)
    return found


def with_details(context: Context, kind: Kind[R], some: Sequence[R]) -> list[Shown[R]]:
    if not (kind.details and some):
        return [(each, {}) for each in some]
    with read(context) as db:
        details = kind.details(context, db, some)
    return [(each, details[each.id]) for each in some]


def get(context: Context, kind: Kind[R], id_: str) -> R:
    with read(context) as db:
        return find(context, db, kind, id_)


def create(context: Context, kind: Kind[R], wanted: Sequence[Fields]) -> Sequence[R]:
    """All of them or none. Each has a `project_id`."""
    counts = Counter(each["project_id"] for each in wanted)
    with _turn_for(context, len(wanted)), transaction(context) as tx:
        room = Room(tx, context.conf, counts)
        for project_id, count in counts.items():
            context.require(context.rule, project_id)
            require_project(context, tx, project_id)
            room.take(project_id, kind.name, count)
        # So that they are listed in the order in which they were given.
        stamps = sorted((stamp(tx, "") for _ in wanted), key=lambda each: each["id"])
        return kind.create(
            context, tx, [new | each for new, each in zip(stamps, wanted, strict=True)]
        )


def _turn_for(context: Context, count: int) -> AbstractContextManager[object]:
    """So that others wait behind one bulk create for the write lock, and not behind a queue."""
    if count <= _FEW:
        return nullcontext()
    return context.backend.large_creates.take(context.caller.project_id)


def update(
    context: Context,
    kind: Kind[R],
    id_: str,
    changes: Fields,
    rules: Mapping[str, str],
    revision: int | None,
) -> R:
    """`rules` guard changes of some fields. To repeat a field's value needs no right."""
    with changing(context, kind, id_, revision) as (tx, stored):
        for name in changes.keys() & rules.keys():
            if changes[name] != getattr(stored, name, None):
                context.require(rules[name], stored.project_id)
        if kind.update:
            return kind.update(context, tx, stored, changes)
        return revise(tx, kind.rows, stored, **changes)


def delete(
    context: Context,
    kind: Kind[R],
    id_: str,
    revision: int | None,
    before_waiting: Callable[[], None] = lambda: None,
) -> None:
    if kind.detach:
        with read(context) as db:
            stored = _at_revision(authorized(context, db, kind, id_), revision)
        if kind.detach(context, stored, before_waiting):  # so it has been revised, or is gone
            with suppress(NotFound), changing(context, kind, id_) as (tx, stored):
                kind.delete(context, tx, stored)
            return
    with changing(context, kind, id_, revision) as (tx, stored):
        kind.delete(context, tx, stored)


def retag(
    context: Context,
    kind: Kind[R],
    id_: str,
    change: Callable[[set[str]], Collection[str]],
    revision: int | None,
) -> tuple[str, ...]:
    with changing(context, kind, id_, revision) as (tx, stored):
        tags = tuple(sorted(set(change(set(stored.tags)))))
        if len(tags) > MOST_TAGS:
            raise Invalid(f"A resource may have at most {MOST_TAGS} tags.")
        if tags != stored.tags:
            revise(tx, kind.rows, stored, tags=tags)
    return tags


@contextmanager
def changing(
    context: Context, kind: Kind[R], id_: str, revision: int | None = None
) -> Iterator[tuple[Transaction, R]]:
    """A transaction, and the resource that the caller may change in it."""
    with transaction(context) as tx:
        yield tx, _at_revision(authorized(context, tx, kind, id_), revision)


def _at_revision(stored: R, revision: int | None) -> R:
    if revision not in (None, stored.revision_number):
        raise PreconditionFailed(
            f"Constrained to {revision}, but current revision is {stored.revision_number}."
        ).named("RevisionNumberConstraintFailed")
    return stored


def revise(tx: Transaction, rows: Resources[R], stored: R, **changes: Any) -> R:
    revised = stored.revised(tx.now, **changes)
    rows.save(tx, [revised])
    return revised
