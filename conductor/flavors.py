"""Flavors, their extra specs, and the projects that may use a private one."""

from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from conductor.context import Context, find_marker, read, transaction, walk
from conductor.identity.accounts import is_project
from hostler.ledger import flavors
from hostler.ledger.session import Reader
from hostler.model.errors import Conflict, Invalid, NotFound, bad_field
from hostler.model.flavors import Flavor
from hostler.model.searches import FlavorSearch

MOST_SPECS = 1000


def search(context: Context, wanted: FlavorSearch, marker: str | None) -> Iterator[Flavor]:
    after = find_marker(context, marker, partial(_visible, context))
    return walk(context, lambda db, last, most: flavors.page(db, wanted, last, most), after)


def get(context: Context, flavor_id: str) -> Flavor:
    with read(context) as db:
        return _find(context, db, flavor_id)


def create(context: Context, flavor: Flavor) -> None:
    with transaction(context) as tx:
        if flavors.name_taken(tx, flavor.name):
            raise Conflict(f"Flavor with name {flavor.name} already exists.")
        if flavors.get_many(tx, [flavor.id]):
            raise Conflict(f"Flavor with ID {flavor.id} already exists.")
        flavors.add(tx, flavor)


def set_description(context: Context, flavor_id: str, description: str | None) -> Flavor:
    with transaction(context) as tx:
        flavor = replace(_find(context, tx, flavor_id), description=description)
        flavors.save(tx, flavor)
    return flavor


def delete(context: Context, flavor_id: str) -> None:
    with transaction(context) as tx:
        flavors.delete(tx, _find(context, tx, flavor_id).id)


def extra_spec(flavor: Flavor, key: str) -> str:
    if key not in flavor.extra_specs:
        raise NotFound(f"Flavor {flavor.id} has no extra spec {key}.")
    return flavor.extra_specs[key]


def set_extra_specs(context: Context, flavor_id: str, specs: dict[str, str]) -> None:
    with transaction(context) as tx:
        flavor = _find(context, tx, flavor_id)
        if len(merged := flavor.extra_specs | specs) > MOST_SPECS:
            raise Invalid(f"A flavor may have {MOST_SPECS} extra specs at most.")
        flavors.save(tx, replace(flavor, extra_specs=merged))


def delete_extra_spec(context: Context, flavor_id: str, key: str) -> None:
    with transaction(context) as tx:
        flavor = _find(context, tx, flavor_id)
        extra_spec(flavor, key)
        rest = {name: value for name, value in flavor.extra_specs.items() if name != key}
        flavors.save(tx, replace(flavor, extra_specs=rest))


def access_list(context: Context, flavor_id: str) -> list[str]:
    with read(context) as db:
        if _find(context, db, flavor_id).public:
            raise NotFound(f"Flavor {flavor_id} is public, and so has no access list.")
        return _granted(db, flavor_id)


def grant(context: Context, flavor_id: str, project_id: str, even_public: bool) -> list[str]:
    with transaction(context) as tx:
        flavor = _find(context, tx, flavor_id)
        if not is_project(context, tx, project_id):
            raise bad_field("addTenantAccess.tenant", "the ID of a project")
        if flavor.public and not even_public:
            raise Conflict(f"Flavor {flavor.id} is public, so every project has access already.")
        if project_id in _granted(tx, flavor.id):
            raise Conflict(f"Project {project_id} already has access to flavor {flavor.id}.")
        flavors.grant(tx, flavor.id, project_id)
        return _granted(tx, flavor.id)


def revoke(context: Context, flavor_id: str, project_id: str) -> list[str]:
    with transaction(context) as tx:
        if project_id not in _granted(tx, _find(context, tx, flavor_id).id):
            raise NotFound(f"Project {project_id} is not on the access list of flavor {flavor_id}.")
        flavors.revoke(tx, flavor_id, project_id)
        return _granted(tx, flavor_id)


def _granted(db: Reader, flavor_id: str) -> list[str]:
    return sorted(project_id for _, project_id in flavors.grants(db, [flavor_id]))


def _find(context: Context, db: Reader, flavor_id: str) -> Flavor:
    if flavor := _visible(context, db, flavor_id):
        return flavor
    raise NotFound(f"Flavor {flavor_id} could not be found.")


def _visible(context: Context, db: Reader, flavor_id: str) -> Flavor | None:
    flavor = flavors.get_many(db, [flavor_id]).get(flavor_id)
    if flavor is None or flavor.public or context.is_admin:
        return flavor
    return flavor if context.caller.project_id in _granted(db, flavor_id) else None
