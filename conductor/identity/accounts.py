"""Projects and users."""

import logging
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Protocol, TypeVar

from msgspec.structs import replace

from conductor.context import Context, find_marker, read, transaction, walk
from conductor.policy import ANY
from hostler.auth.passwords import hash_password, verify_password
from hostler.auth.tokens import Token
from hostler.ledger import identity, user_groups
from hostler.ledger.networking import declared, projects
from hostler.ledger.session import Reader, Transaction
from hostler.model.errors import Conflict, Invalid, NotFound, Unauthorized, bad_field
from hostler.model.identity import Project, User, UserGroup

LOG = logging.getLogger(__name__)


class _Named(Protocol):
    @property
    def name(self) -> str: ...


A = TypeVar("A", bound=_Named)
Fields = Mapping[str, Any]  # of a `User`, a `Project` or the like, by name

_MOST_ID_CHARACTERS = 64


def fresh_token(context: Context, tx: Transaction) -> Token:
    """The caller's. Or one who was just disabled could undo that through another conductor."""
    token = context.backend.tokens.verify_afresh(tx, context.token)
    if token and token.roles >= context.caller.roles:
        return token
    raise Unauthorized("This request needs a valid token in X-Auth-Token.")


@contextmanager
def changing(context: Context) -> Iterator[Transaction]:
    """A transaction that is undone if it would leave the cloud with no admin."""
    with transaction(context) as tx:
        fresh_token(context, tx)
        had_admin = identity.an_admin_can_log_in(tx)
        yield tx
        if had_admin and not identity.an_admin_can_log_in(tx):
            raise Conflict(
                "This would leave no admin who can log in. First give the admin role to "
                "another enabled user who has a password, in an enabled project."
            )
    context.backend.tokens.forget()


def search_projects(context: Context, equal: Fields, marker: str | None) -> Iterator[Project]:
    """A manager gets its own, since clients find a project's id by listing."""
    only = {} if context.may(context.rule, ANY) else {"id": context.caller.project_id}
    if only and "name" in equal:
        with read(context) as db:
            # At a 403, a client goes on with the id that it was given. At an empty list, it stops.
            if not identity.find_projects(db, name=equal["name"], **only):
                context.require(context.rule, ANY)

    def read_after(db: Reader, after: str, most: int, **wanted: Any) -> list[Project]:
        found = identity.find_projects(db, after, most, **only | wanted)
        return [project for project in found if only.get("id") in (None, project.id)]

    return search_by_name(context, read_after, equal, marker)


def projects_of(
    context: Context, user_id: str, equal: Fields, marker: str | None
) -> Iterator[Project]:
    with read(context) as db:
        find_user(context, db, user_id)
    return search_by_name(context, partial(identity.find_projects, of_user=user_id), equal, marker)


def get_project(context: Context, project_id: str) -> Project:
    with read(context) as db:
        return find_project(context, db, project_id)


def save_project(context: Context, project_id: str | None, changes: Fields) -> Project:
    """With no id, it is a new one."""
    with changing(context) as tx:
        blank = Project(id=uuid.uuid4().hex, name="")
        old = blank if project_id is None else find_project(context, tx, project_id)
        project = replace(old, **changes)
        if project.name != old.name and identity.find_projects(tx, name=project.name):
            raise Conflict(f"There is already a project named {project.name}.")
        (identity.add_project if old is blank else identity.save_project)(tx, project)
        if project.name != old.name:
            declared.share(tx, context.conf)
    if project_id and not project.enabled:
        context.manager.servers.cancel_builds(project_id)
    return project


def delete_project(context: Context, project_id: str) -> None:
    with changing(context) as tx:
        project = find_project(context, tx, project_id)
        if not (held := identity.owned_resources(tx, project.id)):
            projects.disown_left_behind(tx, project.id)
        if held := held | projects.owned_resources(tx, project.id):
            things = " and ".join(f"{n} {kind}{'s' * (n != 1)}" for kind, n in held.items())
            raise Conflict(
                f"Project {project.name} still has {things}. Delete what it has first, "
                "or disable the project instead."
            )
        identity.delete_project(tx, project.id)
        projects.delete_remains(tx, project.id)


def search_users(context: Context, equal: Fields, marker: str | None) -> Iterator[User]:
    """A manager gets its project's users, or the one of a given name, whom it may wish to add."""
    whole = context.may(context.rule, ANY)
    project_id = None if whole or "name" in equal else context.caller.project_id
    found = search_by_name(
        context, partial(identity.find_users, in_project=project_id), equal, marker
    )
    return found if whole else map(_name_only, found)


def get_user(context: Context, user_id: str) -> User:
    with read(context) as db:
        user = find_user(context, db, user_id)
    whole = user.id == context.caller.user_id or context.may(context.rule, ANY, user.id)
    return user if whole else _name_only(user)


def save_user(context: Context, user_id: str | None, changes: Fields) -> User:
    """With no id, it is a new one. `changes` may have a `password`, and None removes that."""
    stored = dict(changes)
    password = stored.pop("password", None)
    # Hashing is slow, so it is not done under the lock.
    password_hash = None if password is None else hash_password(password)
    with changing(context) as tx:
        blank = User(id=uuid.uuid4().hex, name="", password_hash=password_hash)
        old = blank if user_id is None else find_user(context, tx, user_id)
        user = replace(old, **stored)
        if user.name != old.name and identity.find_users(tx, name=user.name):
            raise Conflict(f"There is already a user named {user.name}.")
        if user.default_project_id and not identity.find_projects(tx, id=user.default_project_id):
            raise bad_field("user.default_project_id", "the ID of a project")
        (identity.add_user if old is blank else identity.save_user)(tx, user)
        if user_id and "password" in changes:
            identity.set_password_hash(tx, user_id, password_hash)
    return user


def change_password(context: Context, user_id: str, old: str, new: str, address: str) -> None:
    context.require(context.rule, user_id=user_id)
    checked = user_with_password(context, {"id": user_id}, old, address)
    password_hash = hash_password(new)
    with changing(context) as tx:
        if find_user(context, tx, user_id).password_hash != checked.password_hash:
            raise Conflict("The password was changed by another request meanwhile.")
        identity.set_password_hash(tx, user_id, password_hash)


def delete_user(context: Context, user_id: str) -> None:
    with changing(context) as tx:
        user = find_user(context, tx, user_id)
        identity.delete_user(tx, user.id)


def user_with_password(context: Context, key: Fields | None, password: str, address: str) -> User:
    """Whether or not `key` names an enabled user, the work and the refusal are the same."""
    user: User | None = None

    def is_right() -> bool:
        nonlocal user
        with read(context) as db:
            user = next(iter(identity.find_users(db, enabled=True, **key)), None) if key else None
        return verify_password(password, user.password_hash if user else None)

    with context.backend.logins.take((address, repr(key))):
        if context.backend.throttle.attempt(repr(key), address, is_right) and user:
            return user
    if user:
        context.log_fields.update(for_user=user.id)
    who = f"user {user.id}" if user else "an unknown or disabled user"
    LOG.warning("A login as %s failed from %s", who, address)
    raise Unauthorized("The user or the password is wrong.")


def is_project(context: Context, db: Reader, project_id: str) -> bool:
    """Keystone's projects are not in the ledger, so there any well-formed ID will do."""
    if context.backend.uses_keystone:
        return 0 < len(project_id) <= _MOST_ID_CHARACTERS and project_id.isprintable()
    return bool(identity.find_projects(db, id=project_id))


def require_project(context: Context, db: Reader, project_id: str) -> None:
    if project_id != context.caller.project_id and not is_project(context, db, project_id):
        raise Invalid(f"There is no project with the ID {project_id}.")


def find_project(
    context: Context, db: Reader, project_id: str, user_id: str | None = None
) -> Project:
    context.require(context.rule, project_id, user_id)
    for project in identity.find_projects(db, id=project_id):
        return project
    raise NotFound(f"Could not find project: {project_id}.")


def find_user(context: Context, db: Reader, user_id: str, project_id: str | None = None) -> User:
    context.require(context.rule, project_id, user_id)
    for user in identity.find_users(db, id=user_id):
        return user
    raise NotFound(f"Could not find user: {user_id}.")


def find_group(db: Reader, group_id: str) -> UserGroup:
    for group in user_groups.find(db, id=group_id):
        return group
    raise NotFound(f"Could not find group: {group_id}.")


def search_by_name(
    context: Context, read_after: Callable[..., Sequence[A]], equal: Fields, marker: str | None
) -> Iterator[A]:
    """`read_after` takes a name to go on from, the most to give, and the values of fields."""

    def marked(db: Reader, id_: str) -> A | None:
        return next(iter(read_after(db, "", 1, **equal, id=id_)), None)

    def read_page(db: Reader, last: A | None, most: int) -> Sequence[A]:
        return read_after(db, last.name if last else "", most, **equal)

    return walk(context, read_page, find_marker(context, marker, marked))


def _name_only(user: User) -> User:
    return User(id=user.id, name=user.name, enabled=user.enabled)
