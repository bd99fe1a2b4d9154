"""Which flavors a server may be resized to, and what that costs its owner."""

from collections.abc import Mapping

from conductor.servers.create_request import CreateRequest
from conductor.servers.validate import ValidationOptions, Validator
from hostler.ledger import quotas
from hostler.ledger.session import Reader
from hostler.model.errors import Invalid
from hostler.model.flavors import Flavor
from hostler.model.identity import Caller
from hostler.model.quotas import Limits, Usage, allowance
from hostler.model.servers import Server, Spec
from hostler.model.specs.devices import family_of, wanted_machine_type


def spec_of(
    db: Reader, server: Server, flavor_id: str, by_admin: bool, options: ValidationOptions
) -> Spec:
    """A private flavor must be granted to the server's project, unless an admin asks."""
    owner = Caller(server.user_id, server.project_id, frozenset(), server.request_id)
    order = CreateRequest(
        caller=owner, name=server.name, flavor_id=flavor_id, image_id=None, by_admin=by_admin
    )
    wanted = Validator(db, [order], options).with_flavor_of(order, server.spec)
    if wanted.flavor.id == server.spec.flavor.id:
        raise Invalid("flavorRef: a resize must change the flavor, and the server has this one.")
    _check_disks(server.spec.flavor, wanted.flavor)
    _check_machine(server, wanted)
    return wanted


def growth(former: Flavor, wanted: Flavor) -> Usage:
    """What shrinks is given back only at the end, so that a revert never needs quota."""
    return Usage.of(wanted).growth_over(Usage.of(former))


def check_quotas(db: Reader, extras: Mapping[quotas.Owner, Usage], defaults: Limits) -> None:
    of_projects, of_users = quotas.project_and_user_limits(db, extras, defaults)
    used = quotas.usage(db, of_projects)
    for owner, extra in extras.items():
        project_id = owner[0]
        _check(of_projects[project_id], used[project_id], extra, by_user=False)
        _check(of_users[owner], quotas.user_usage(db, *owner), extra, by_user=True)
        used[project_id] += extra


def _check(limits: Limits, used: Usage, extra: Usage, by_user: bool) -> None:
    for name, more in extra.items():
        allowance(limits, name, getattr(used, name), more, 1, 1, by_user)


def _check_disks(former: Flavor, wanted: Flavor) -> None:
    sizes = {
        "root": (former.root_gb, wanted.root_gb),
        "ephemeral": (former.ephemeral_gb, wanted.ephemeral_gb),
    }
    for disk, (had, asked) in sizes.items():
        if asked < had:
            raise Invalid(
                f"flavorRef: a disk cannot shrink. The server's {disk} disk has {had} GiB, "
                f"and the flavor's has {asked}."
            )


def _check_machine(server: Server, wanted: Spec) -> None:
    had, asked = (wanted_machine_type(dict(spec.needs.devices)) for spec in (server.spec, wanted))
    kept = server.machine.machine_type if server.machine else None
    if kept and asked not in (None, had, kept, family_of(kept)):
        raise Invalid(
            f"flavorRef: the flavor needs the machine type {asked}, and the server keeps the one "
            "that it was first built with."
        )
